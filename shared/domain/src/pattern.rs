//! Which landing files belong to a source, and the columns that their paths hold.

use chrono::{NaiveDate, NaiveDateTime};
use regex::Regex;

use crate::column_name;

/// A glob under landing, in which `{name}` captures a column and `{name:%m-%d-%Y}` a date. Case is ignored.
#[derive(Debug, Clone)]
pub struct PathPattern {
    text: String,
    regex: Regex,
    /// Each capture's column, and its date format.
    captures: Vec<(String, Option<String>)>,
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rest = text.trim_start_matches("./").trim_start_matches('/');
        let (mut regex, mut captures) = (String::from("(?is)^"), Vec::<(String, Option<String>)>::new());
        while let Some(next) = rest.chars().next() {
            let (piece, used) = match next {
                '*' if rest.starts_with("**/") => ("(?:.*/)?".to_owned(), 3),
                '*' if rest.starts_with("**") => (".*".to_owned(), 2),
                '*' => ("[^/]*".to_owned(), 1),
                '?' => ("[^/]".to_owned(), 1),
                '[' if let Some(end) = rest.find(']') => {
                    let class = rest[1..end].strip_prefix('!').map_or(rest[1..end].to_owned(), |not| format!("^{not}"));
                    (format!("[{class}]"), end + 1)
                }
                '{' => {
                    let end = rest.find('}').ok_or("a `{` is never closed")?;
                    (braces(&rest[1..end], &mut captures)?, end + 1)
                }
                '/' if rest.len() == 1 => ("/.*".to_owned(), 1),
                other => (regex::escape(other.encode_utf8(&mut [0; 4])), other.len_utf8()),
            };
            regex.push_str(&piece);
            rest = &rest[used..];
        }
        let regex = Regex::new(&format!("{regex}$")).map_err(|_| "it is not a valid glob")?;
        Ok(Self { text: text.to_owned(), regex, captures })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, file: &str) -> bool {
        self.regex.is_match(file)
    }

    pub fn capture_names(&self) -> impl Iterator<Item = &str> {
        self.captures.iter().map(|(name, _)| name.as_str())
    }

    /// The captured values, in the order of [`Self::capture_names`]. Dates come back in ISO form.
    pub fn captures(&self, file: &str) -> Result<Vec<String>, String> {
        if self.captures.is_empty() {
            return Ok(Vec::new());
        }
        let found =
            self.regex.captures(file).ok_or_else(|| format!("its name does not match `path: {}`", self.text))?;
        let read = |(index, (name, format)): (usize, &(String, Option<String>))| {
            let value = &found[index + 1];
            let Some(format) = format else { return Ok(value.to_owned()) };
            iso_date(value, format)
                .ok_or_else(|| format!("`{value}` in its name is not a date like {format}, as `path` says of {name}"))
        };
        self.captures.iter().enumerate().map(read).collect()
    }
}

/// The expression for what stands between braces: alternatives (`csv,tsv`) or a capture.
fn braces(inside: &str, captures: &mut Vec<(String, Option<String>)>) -> Result<String, String> {
    let (name, format) = inside.split_once(':').map_or((inside, None), |(name, format)| (name, Some(format)));
    if format.is_none() && inside.contains(',') {
        return Ok(format!("(?:{})", inside.split(',').map(regex::escape).collect::<Vec<_>>().join("|")));
    }
    let name = column_name(name);
    if name.is_empty() || name.starts_with('_') || captures.iter().any(|(other, _)| *other == name) {
        return Err(format!("`{{{inside}}}` needs a column name of its own"));
    }
    captures.push((name, format.map(String::from)));
    Ok(format!("({})", format.map_or("[^/]+?".to_owned(), date_expression)))
}

/// Matches what a date format prints, so that `{day:%Y_%m_%d}_{shop}` splits in the right place.
fn date_expression(format: &str) -> String {
    let (mut regex, mut chars) = (String::new(), format.chars());
    while let Some(next) = chars.next() {
        match (next == '%').then(|| chars.next()).flatten() {
            Some('Y') => regex.push_str("[0-9]{4}"),
            Some('m' | 'd' | 'y' | 'H' | 'M' | 'S') => regex.push_str("[0-9]{1,2}"),
            Some(_) => regex.push_str("[^/]+?"),
            None => regex.push_str(&regex::escape(&next.to_string())),
        }
    }
    regex
}

fn iso_date(value: &str, format: &str) -> Option<String> {
    let timestamp = |value: &str, format: &str| NaiveDateTime::parse_from_str(value, format).ok();
    let date = |value: &str, format: &str| NaiveDate::parse_from_str(value, format).ok();
    timestamp(value, format)
        .or_else(|| timestamp(&format!("{value} 0"), &format!("{format} %M")))
        .map(|instant| instant.to_string())
        .or_else(|| {
            let first_of_month = || date(&format!("{value} 1"), &format!("{format} %d"));
            date(value, format).or_else(first_of_month).map(|day| day.to_string())
        })
}

/// Whether a landing path is hidden, half-written or a marker, and so never a batch.
pub fn is_passed_over(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
    let bookkeeping = ["__MACOSX", "_temporary", "_dlt_loads", "_dlt_pipeline_state", "_dlt_version"];
    file.split('/').any(|part| part.starts_with('.') || bookkeeping.contains(&part))
        || name.starts_with("~$")
        || ["", "_success", "thumbs.db", "desktop.ini"].contains(&name.as_str())
        || [".tmp", ".part", ".partial", ".filepart", ".crdownload", "_$folder$"].iter().any(|end| name.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_by_folder() {
        let matches = |pattern, file| PathPattern::parse(pattern).unwrap().matches(file);
        assert!(matches("sales/**", "sales/2026/a.csv") && matches("sales/**/*.csv", "Sales/a.CSV"));
        assert!(matches("s/*.{csv,tsv}", "s/a.tsv") && matches("s/", "s/a/b") && matches("s/[0-9]?", "s/1a"));
        assert!(!matches("sales/*.csv", "sales/2026/a.csv") && !matches("sales/**", "sales2/a.csv"));
    }

    #[test]
    fn captures_read_dates() {
        let pattern = PathPattern::parse("t/{day:%m_%d_%Y}_{Shop}.csv").unwrap();
        assert_eq!(pattern.capture_names().collect::<Vec<_>>(), ["day", "shop"]);
        assert_eq!(pattern.captures("t/01_02_2026_new_york.csv").unwrap(), ["2026-01-02", "new_york"]);
        assert!(pattern.captures("t/31_02_2026_oslo.csv").unwrap_err().contains("31_02_2026"));
    }

    #[test]
    fn hidden_and_half_written_files_are_passed_over() {
        assert!(
            ["t/.a", "t/~$a.xlsx", "t/a.csv.part", "t/_SUCCESS", "t/", ".git/a.csv"].into_iter().all(is_passed_over)
        );
        assert!(is_passed_over("t/_dlt_loads/a.jsonl") && !is_passed_over("t/_a.csv"));
    }
}
