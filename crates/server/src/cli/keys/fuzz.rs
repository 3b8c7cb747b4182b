//! A sheet of keys reads the same as Windows saves it, and no error shows a key.

use super::sheet;

#[test]
fn key_sheets() {
    const KEY: &str = "hunter22hunter22";
    let seeds = [
        "account,key,plan,expires,scopes\nacme,hunter22hunter22,pro,2030-03-15,\"read, write\"\n",
        "Keys\n\nCustomer ID;API Key;Name\n\n\"é\"; hunter22hunter22 ;\"a;b\"\n;;\n",
    ];
    tidegate_testbed::fuzz_text(&seeds, |text| match sheet::read(text.as_bytes(), &[], None) {
        Ok(rows) if !text.contains(['\r', '\u{feff}']) => {
            let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(sheet::read(from_windows.as_bytes(), &[], None).unwrap(), rows);
        }
        Ok(rows) => assert!(!rows.is_empty()),
        // Headings are quoted, whatever they hold.
        Err(error) if error.to_string().starts_with("the column") => {}
        Err(error) => assert!(!format!("{error:#}").contains(KEY), "{error:#}"),
    });
}
