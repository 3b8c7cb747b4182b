//! Reading keys from CSV, as spreadsheets and databases write it. No error quotes a cell, which might be a key.

use anyhow::{Context, anyhow, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use jiff::Timestamp;
use serde::Serialize;
use tidegate::policy::file::{Digest, Scalar, Scope};
use tidegate::words::printable;

use super::expiry::{DateOrder, parse_expiry};
use crate::admin::digest_of;

/// How far down the header may be, under a title and notes.
const HEADER_WITHIN: usize = 30;
/// Anything shorter is a total or a placeholder, and would let in whoever guessed it.
const SHORTEST_KEY: usize = 8;

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Row {
    #[serde(skip)]
    pub(super) line: usize,
    #[serde(skip)]
    pub(super) plan: Option<String>,
    pub(super) account: String,
    digest: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scopes: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Column {
    Account,
    Key,
    Digest,
    Plan,
    Name,
    Expires,
    Scopes,
    Ignored,
}

impl Column {
    fn named(heading: &str) -> Option<Self> {
        Some(match &*plain(heading) {
            "account" | "accountid" | "customer" | "customerid" => Self::Account,
            "key" | "apikey" => Self::Key,
            "digest" | "sha256" => Self::Digest,
            "plan" => Self::Plan,
            "name" | "keyname" => Self::Name,
            "expires" | "expiresat" | "expiry" | "expiration" => Self::Expires,
            "scopes" | "scope" => Self::Scopes,
            _ => return None,
        })
    }
}

fn plain(heading: &str) -> String {
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub(super) fn read(
    bytes: &[u8],
    ignored: &[String],
    date_order: Option<DateOrder>,
) -> anyhow::Result<Vec<Row>> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_damaged, "it is not UTF-8; in a spreadsheet, save it as \"CSV UTF-8\"");
    let (mut reader, header) = b",;\t|"
        .iter()
        .find_map(|delimiter| past_header(&text, *delimiter))
        .context("it has no header with the columns `account` and `key` or `digest`")?;
    let columns = columns(&header, ignored)?;
    let ending = if text.contains('\n') { '\n' } else { '\r' };
    let (mut rows, mut line, mut counted_to) = (Vec::new(), 1, 0);
    for record in reader.records() {
        let record = record?;
        // A Markdown code fence is left over when the text was copied from a document.
        if matches!(record.as_slice(), "" | "```") || record == header {
            continue;
        }
        // The reader's position is before any empty lines.
        let position = record.position().map_or(0, csv::Position::byte) as usize;
        let start = text.len() - text[position..].trim_start_matches(['\r', '\n']).len();
        line += text[std::mem::replace(&mut counted_to, start)..start].matches(ending).count();
        rows.push(row(&record, &columns, line, date_order).with_context(|| format!("line {line}"))?);
    }
    ensure!(!rows.is_empty(), "it has no keys");
    Ok(rows)
}

fn past_header(text: &str, delimiter: u8) -> Option<(Reader<&[u8]>, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    let header = reader.records().take(HEADER_WITHIN).flatten().find(|record| {
        let has = |wanted| record.iter().any(|heading| Column::named(heading) == Some(wanted));
        has(Column::Account) && (has(Column::Key) || has(Column::Digest))
    })?;
    Some((reader, header))
}

/// An unknown column is refused, since it may say that a key has ended. `None` is one with no heading.
fn columns(header: &StringRecord, ignored: &[String]) -> anyhow::Result<Vec<Option<Column>>> {
    let mut columns = Vec::new();
    for heading in header {
        let column = match Column::named(heading) {
            _ if ignored.iter().any(|name| plain(name) == plain(heading)) => Some(Column::Ignored),
            None if heading.is_empty() => None,
            None => bail!(
                "the column `{0}` is not one of account, key, digest, plan, name, expires and scopes; \
                 rename it, or leave it out with --ignore \"{0}\"",
                printable(heading)
            ),
            known if columns.contains(&known) => bail!("two columns stand for `{}`", printable(heading)),
            known => known,
        };
        columns.push(column);
    }
    Ok(columns)
}

fn row(
    record: &StringRecord,
    columns: &[Option<Column>],
    line: usize,
    date_order: Option<DateOrder>,
) -> anyhow::Result<Row> {
    let filled = || {
        let cells = record.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        cells.map(|(index, cell)| (index, columns.get(index).copied().flatten(), cell))
    };
    for (index, column, cell) in filled().filter(|(_, column, _)| *column != Some(Column::Ignored)) {
        ensure!(
            column.is_some(),
            "a value is under no heading; name its column, or quote a cell with a separator"
        );
        ensure!(
            !cell.contains(char::is_control),
            "a cell has a line break or another control character, in column {}",
            index + 1
        );
        ensure!(!cell.starts_with('"'), "a cell has a stray quote, or a space before its quote");
    }
    let cell = |wanted| filled().find(|(_, column, _)| *column == Some(wanted)).map(|(.., cell)| cell);
    let digest = match (cell(Column::Key).map(digest_of_key), cell(Column::Digest).map(written_digest)) {
        (Some(of_key), Some(written)) if of_key != written => bail!("the digest is not the key's"),
        (Some(digest), _) | (_, Some(digest)) => digest.map_err(|mend| anyhow!(mend))?,
        (None, None) => bail!("there is no key"),
    };
    let scopes = |list: &str| {
        let words = list.split([' ', ',', ';', '|']).filter(|word| !word.is_empty());
        words
            .map(|word| Ok(value::<Scope>("scopes", word)?.as_str().to_owned()))
            .collect::<anyhow::Result<_>>()
    };
    Ok(Row {
        line,
        plan: cell(Column::Plan).map(str::to_owned),
        account: cell(Column::Account).context("there is no account")?.to_owned(),
        digest: digest.to_string(),
        name: cell(Column::Name).map(str::to_owned),
        expires: cell(Column::Expires)
            .map(|text| parse_expiry(text, date_order).context("`expires`"))
            .transpose()?,
        scopes: cell(Column::Scopes).map(scopes).transpose()?,
    })
}

fn value<T: Scalar>(column: &str, text: &str) -> anyhow::Result<T> {
    T::parse(text).map_err(|mend| anyhow!("`{column}`: {mend}"))
}

fn digest_of_key(key: &str) -> Result<Digest, &'static str> {
    if let Ok(digest) = Digest::parse(key) {
        return Ok(digest);
    }
    let is_rounded = key.contains("E+") && key.replace(',', ".").parse::<f64>().is_ok();
    if is_rounded || key.starts_with("=\"") || (key.starts_with('#') && key.ends_with(['?', '!'])) {
        return Err("a spreadsheet has made a number or a formula of the key; export the column as text");
    }
    if key.len() < SHORTEST_KEY {
        return Err("a key has at least 8 characters");
    }
    digest_of(key)
}

fn written_digest(text: &str) -> Result<Digest, &'static str> {
    let bare = || Digest::parse(&format!("sha256:{}", text.trim_start_matches("\\x")));
    Digest::parse(text).or_else(|_| bare()).map_err(|_| "a digest is a SHA-256, in 64 hexadecimal digits")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str =
        "account,key,plan,expires,scopes\nmüller,old-key-1,pro,2030-01-01,read write\nb,old-key-2,,,\n";

    fn keys(bytes: &[u8]) -> Vec<Row> {
        read(bytes, &["notes".into()], None).unwrap().into_iter().map(|row| Row { line: 0, ..row }).collect()
    }

    #[test]
    fn reads_the_same_keys_however_they_were_saved() {
        let expected = keys(PLAIN.as_bytes());
        assert_eq!(expected[0].digest, digest_of("old-key-1").unwrap().to_string());
        assert_eq!(expected[0].scopes, Some(vec!["read".into(), "write".into()]));
        assert_eq!((expected[1].expires, &expected[1].scopes, &expected[1].plan), (None, &None, &None));
        for text in [
            format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
            format!("sep=;\n{}", PLAIN.replace(',', ";")),
            format!("Our keys,,\n\n{}\n,,,,\n", PLAIN.replace(',', " , ")),
            PLAIN.replace('\n', ",,\r"),
            format!("```csv\n{PLAIN}```\n"),
            PLAIN.replace("\nb,", "\naccount,key,plan,expires,scopes\nb,"),
            PLAIN.replace("account,key", "Account ID,API Key").replace("scopes", "Scopes,Notes"),
            PLAIN.replace("old-key-2", &expected[1].digest).replace("read write", "\"read, write\""),
        ] {
            assert_eq!(keys(text.as_bytes()), expected, "{text}");
        }
        let unicode_text = format!("\u{feff}{}", PLAIN.replace(',', "\t"));
        assert_eq!(
            keys(&unicode_text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
            expected
        );
    }

    #[test]
    fn reads_unambiguous_dates_in_any_common_format() {
        let expected = keys(PLAIN.replace("2030-01-01", "2030-03-04").as_bytes());
        for date in ["2030/03/04", "4 Mar 2030", "\"March 4, 2030\""] {
            assert_eq!(keys(PLAIN.replace("2030-01-01", date).as_bytes()), expected, "{date}");
        }
    }

    #[test]
    fn names_the_line_of_what_it_would_have_to_guess_and_never_the_key() {
        for (last, complaint) in [
            ("c,secret-key,,01/02/2030", "line 5: `expires`"),
            ("c,1.23457E+15", "line 5: a spreadsheet"),
            ("Total,2", "line 5: a key has at least"),
            (",secret-key", "line 5: there is no account"),
            ("c,secret key", "line 5: a key is one word"),
            ("c,secret-key,,,read,write", "line 5: a value is under no heading"),
            ("c,\"secret-key\nd,secret-too", "line 5: a cell has a line break"),
        ] {
            let text = format!("{PLAIN}\n{last}\n").replace('\n', "\r\n");
            let error = format!("{:#}", read(text.as_bytes(), &[], None).unwrap_err());
            assert!(error.starts_with(complaint) && !error.contains("secret"), "{error}");
        }
        assert!(
            read(b"account,key,revoked\na,secret-key,yes", &[], None)
                .unwrap_err()
                .to_string()
                .contains("`revoked`")
        );
    }
}
