//! Text on its way to a person. File names and values may hold anything, so control characters are spelt out.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

/// Writes a message, which may have several lines, to standard error.
pub fn say(message: impl Display) {
    let lines: Vec<String> = message.to_string().split('\n').map(|line| format!("{}\n", printable(line))).collect();
    // There is nowhere left to report that standard error is closed.
    _ = std::io::stderr().write_all(lines.concat().as_bytes());
}

/// The text on one line, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// `1 row`, `1,200 rows`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(number), if number == 1 { one } else { many })
}
