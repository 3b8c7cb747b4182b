//! The page's parts, and the two formats that they are written in. Every piece of text is escaped.

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, context};
use serde::Serialize;

/// Stands before and after code in a sentence. Unlike a backtick, it is in nobody's own text.
const MARK: char = '\u{1}';

pub(super) fn code(text: &str) -> String {
    format!("{MARK}{}{MARK}", text.replace(MARK, ""))
}

/// For the page's own sentences, in which backticks mark code.
pub(super) fn prose(text: &'static str) -> String {
    text.replace('`', &MARK.to_string())
}

/// Plain text and code by turns, on one line.
#[derive(Debug, Serialize)]
pub(super) struct Line(Vec<String>);

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Self(text.as_ref().split(MARK).map(|part| part.replace(char::is_control, " ")).collect())
    }
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Block {
    Text { line: Line },
    Heading { line: Line },
    Table { columns: &'static [&'static str], rows: Vec<Vec<Line>> },
    Code { title: Option<&'static str>, language: &'static str, source: String },
}

impl Block {
    pub(super) fn text(line: impl Into<Line>) -> Self {
        Self::Text { line: line.into() }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Section {
    pub(super) id: &'static str,
    pub(super) title: &'static str,
    pub(super) blocks: Vec<Block>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Page {
    pub(super) title: Line,
    pub(super) introduction: Vec<Line>,
    pub(super) sections: Vec<Section>,
}

impl Page {
    pub(crate) fn html(&self) -> Result<String, minijinja::Error> {
        let mut templates = Environment::new();
        templates.set_auto_escape_callback(|_| AutoEscape::Html);
        templates.add_template("page", include_str!("page.html"))?;
        templates.add_template("style", include_str!("page.css"))?;
        templates.add_template("line", include_str!("line.html"))?;
        Ok(templates.get_template("page")?.render(context! { page => Serde(self) })? + "\n")
    }

    pub(crate) fn markdown(&self) -> String {
        let mut parts = vec![format!("# {}", self.title.markdown())];
        parts.extend(self.introduction.iter().map(Line::markdown));
        for section in &self.sections {
            parts.push(format!("## {}", section.title));
            parts.extend(section.blocks.iter().map(Block::markdown));
        }
        parts.join("\n\n") + "\n"
    }
}

impl Block {
    fn markdown(&self) -> String {
        match self {
            Self::Text { line } => line.markdown(),
            Self::Heading { line } => format!("### {}", line.markdown()),
            Self::Table { columns, rows } => {
                let cell = |line: &Line| line.markdown().replace('|', "\\|");
                let row =
                    |row: &Vec<Line>| format!("\n| {} |", Vec::from_iter(row.iter().map(cell)).join(" | "));
                let rows: String = rows.iter().map(row).collect();
                format!("| {} |\n|{}{rows}", columns.join(" | "), "---|".repeat(columns.len()))
            }
            Self::Code { title, language, source } => {
                let heading = title.map(|title| format!("### {title}\n\n")).unwrap_or_default();
                let fence = fence(source, 3);
                format!("{heading}{fence}{language}\n{source}{fence}")
            }
        }
    }
}

impl Line {
    fn markdown(&self) -> String {
        let mut written = String::new();
        for (position, part) in self.0.iter().enumerate() {
            if position % 2 == 1 {
                let (fence, gap) = (fence(part, 1), if part.contains('`') { " " } else { "" });
                written += &format!("{fence}{gap}{part}{gap}{fence}");
                continue;
            }
            for c in (if position == 0 { part.trim_start() } else { part }).chars() {
                let starts_list = "-+.)".contains(c) && written.bytes().all(|byte| byte.is_ascii_digit());
                written.extend((starts_list || "\\`*_[]<>&#~$".contains(c)).then_some('\\'));
                written.push(c);
            }
        }
        written
    }
}

/// More backticks than any run in `text`.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}
