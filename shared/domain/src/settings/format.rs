//! A source's `format`: each setting overrides what would be recognised per file.

use chrono::format::StrftimeItems;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Format {
    /// What the files hold, once unpacked.
    #[serde(rename = "type")]
    pub file_type: Option<FileType>,
    /// The character between fields, or `tab`.
    pub delimiter: Option<String>,
    /// The character around fields that hold a delimiter. `""` means that nothing is quoted.
    pub quote: Option<String>,
    /// The character before a quote inside quotes, where quotes are not doubled.
    pub escape: Option<String>,
    /// The character that ends a line: "\n" (which covers "\r\n") or "\r".
    pub line_end: Option<String>,
    /// A WHATWG encoding name, such as windows-1252. A byte-order mark overrides it.
    pub encoding: Option<String>,
    /// The header's line or row number, or the column names of files that have no header.
    pub header: Option<Header>,
    /// `false` reads trailing rows labelled as totals as data.
    pub totals: Option<bool>,
    pub short_rows: ShortRows,
    /// Words that mean NULL in every column, in place of NA, N/A and NULL outside text columns.
    pub nulls: Option<Vec<String>>,
    /// The decimal mark: "." or ",".
    pub decimal: Option<char>,
    /// The thousands mark.
    pub thousands: Option<char>,
    /// How dates are spelt, such as "%d/%m/%Y". A time of day may follow the date.
    pub date: Option<String>,
    /// How timestamps are spelt, such as "%Y%m%d%H%M%S", or "%s" for Unix time.
    pub timestamp: Option<String>,
    /// The zone of timestamps that name none, such as Europe/Oslo.
    pub timezone: Option<String>,
    /// The name of the workbook sheet to read.
    pub sheet: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileType {
    #[serde(alias = "tsv")]
    Csv,
    /// JSON Lines, or one JSON array.
    #[serde(alias = "jsonl")]
    Json,
    Parquet,
    Xlsx,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "the header's line number, or a list of column names")]
pub enum Header {
    Line(u64),
    Names(Vec<String>),
}

/// What becomes of a row with fewer fields than the header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShortRows {
    #[default]
    Quarantine,
    /// The missing fields are NULL.
    Pad,
}

impl Format {
    pub fn delimiter(&self) -> Option<u8> {
        self.delimiter.as_deref().and_then(byte)
    }

    pub fn quote(&self) -> Option<u8> {
        self.quote.as_deref().map_or(Some(b'"'), byte)
    }

    pub fn escape(&self) -> Option<u8> {
        self.escape.as_deref().and_then(byte).filter(|&escape| Some(escape) != self.quote())
    }

    pub fn line_end(&self) -> Option<u8> {
        self.line_end.as_deref().and_then(|text| text.bytes().next_back())
    }

    pub fn encoding(&self) -> Option<&'static encoding_rs::Encoding> {
        let label = self.encoding.as_deref()?.to_lowercase().replace("latin-1", "latin1").replace("-sig", "");
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
    }

    pub fn timezone(&self) -> Option<chrono_tz::Tz> {
        self.timezone.as_deref()?.parse().ok()
    }

    pub fn decimal(&self) -> Option<u8> {
        let implied = self.thousands.and_then(|mark| ".,".find(mark)).map(|at| b",."[at]);
        self.decimal.map(|mark| mark as u8).or(implied)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let wrong = |key: &str, value: &dyn std::fmt::Debug, wanted: &str| {
            Err(format!("`format.{key}` is {value:?}, but must be {wanted}"))
        };
        for (key, value) in [("delimiter", &self.delimiter), ("quote", &self.quote), ("escape", &self.escape)] {
            if let Some(value) = value.as_ref().filter(|text| byte(text).is_none() && (key, &text[..]) != ("quote", ""))
            {
                return wrong(key, value, "one ASCII character");
            }
        }
        for (key, value) in [("date", &self.date), ("timestamp", &self.timestamp)] {
            if let Some(value) = value.as_ref().filter(|f| !f.contains('%') || StrftimeItems::new(f).parse().is_err()) {
                return wrong(key, value, "a strftime format such as \"%d/%m/%Y\"");
            }
        }
        match self {
            _ if self.delimiter().is_some() && self.delimiter() == self.quote() => {
                wrong("delimiter", &self.delimiter, "different from the quote")
            }
            Self { line_end: Some(end), .. } if !["\n", "\r\n", "\r"].contains(&end.as_str()) => {
                wrong("line_end", end, r#""\n", "\r\n" or "\r""#)
            }
            Self { encoding: Some(name), .. } if self.encoding().is_none() => {
                wrong("encoding", name, "an encoding's name, such as windows-1252")
            }
            Self { timezone: Some(name), .. } if self.timezone().is_none() => {
                wrong("timezone", name, "a zone's name, such as Europe/Oslo")
            }
            Self { decimal: Some(mark), .. } if !".,".contains(*mark) || self.thousands == self.decimal => {
                wrong("decimal", mark, r#""." or ",", and not the thousands mark"#)
            }
            Self { thousands: Some(mark), .. } if !".,' ".contains(*mark) => {
                wrong("thousands", mark, r#"".", ",", "'" or " ""#)
            }
            Self { header: Some(Header::Line(0)), .. } => wrong("header", &0, "1 or more, or a list of names"),
            _ => Ok(()),
        }
    }
}

fn byte(text: &str) -> Option<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Some(b'\t'),
        [byte] if !matches!(byte, b'\n' | b'\r') => Some(*byte),
        _ => None,
    }
}
