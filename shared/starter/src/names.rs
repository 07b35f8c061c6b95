//! What the names of files and columns suggest.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use landfall_domain::Digest;

const EXTENSIONS: [&str; 11] = ["csv", "tsv", "txt", "json", "jsonl", "ndjson", "parquet", "xlsx", "gz", "zst", "zip"];

pub fn is_data_file(path: &Path) -> bool {
    let is_known = |extension: &std::ffi::OsStr| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    path.extension().is_some_and(is_known) && !path.ends_with(crate::SCHEMA_FILE)
}

/// `text` as a source's name, if it starts with a letter.
pub fn source(text: &str) -> Option<String> {
    let lower = text.to_lowercase();
    let name = lower.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty()).join("_");
    let name = name.trim_start_matches('_');
    name.starts_with(|c: char| c.is_ascii_lowercase()).then(|| format!("{name:.64}"))
}

/// Each file's source. Files whose names differ only in a closing date share one.
pub fn sources_of(files: &[PathBuf]) -> Vec<String> {
    let own: Vec<String> = files.iter().map(|file| named_after(file)).collect();
    let spellings = own.iter().unique().counts_by(|name| undated(name));
    own.iter().map(|name| if spellings[undated(name)] > 1 { undated(name) } else { name }.to_owned()).collect()
}

/// The file's own name or, if that is only a date or a number, its folder's.
fn named_after(file: &Path) -> String {
    let mut stem = file.with_extension("");
    while is_data_file(&stem) {
        stem.set_extension("");
    }
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_word = |word: &&str| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let own = name(&stem);
    let from_first_word = || own.split(|c: char| !c.is_alphanumeric()).skip_while(|word| !is_word(word)).join("_");
    // A source's name is ASCII. Names in other scripts must still not share one.
    let foreign: String = own.chars().filter(|c| c.is_alphabetic() && !c.is_ascii()).collect();
    source(&own)
        .or_else(|| (!foreign.is_empty()).then(|| format!("data_{}", Digest::of(&foreign).short(6))))
        .or_else(|| source(&from_first_word()))
        .or_else(|| source(&name(file.parent()?)))
        .unwrap_or_else(|| "data".to_owned())
}

fn undated(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let digits = name[stem.len()..].replace('_', "");
    if digits.len() >= 6 && (digits.starts_with("19") || digits.starts_with("20")) { stem } else { name }
}

fn has_word(column: &str, words: &[&str]) -> bool {
    column.split('_').any(|word| words.contains(&word))
}

/// `id`, or `order_id` in a source called `raw_orders`.
pub fn is_own_id(column: &str, source: &str) -> bool {
    let things = undated(source);
    let names_source = |thing: &str| {
        let plurals = [format!("{thing}s"), format!("{thing}es"), format!("{}ies", thing.trim_end_matches('y'))];
        plurals
            .iter()
            .map(String::as_str)
            .chain([thing])
            .any(|name| format!("_{things}").ends_with(&format!("_{name}")))
    };
    ["id", "_id", "uuid"].contains(&column)
        || column.strip_suffix("id").is_some_and(|thing| names_source(thing.trim_end_matches('_')))
}

pub fn is_identifier(column: &str) -> bool {
    let last = column.rsplit('_').next().unwrap_or(column);
    ["id", "uuid", "guid", "key", "code", "no", "number", "sku", "ref", "reference"].contains(&last)
}

/// It numbers the rows within something, as `line_no` does within an order.
pub fn is_position(column: &str) -> bool {
    let is_counter = has_word(column, &["line", "seq", "sequence", "position"]);
    (is_counter && (is_identifier(column) || !column.contains('_'))) || ["item_no", "item_number"].contains(&column)
}

pub fn is_revision(column: &str) -> bool {
    let stem = ["_at", "_on", "_no", "_date", "_time", "_ts"].iter().find_map(|end| column.strip_suffix(end));
    let stem = stem.unwrap_or(column).trim_start_matches('_').trim_start_matches("last_");
    ["updated", "updatedat", "update", "modified", "lastmodified", "changed", "revision", "rev"].contains(&stem)
}

/// It holds an amount, whose whole numbers today may have fractions tomorrow.
pub fn is_measure(column: &str) -> bool {
    let words = [
        "amount", "balance", "cost", "discount", "fee", "price", "qty", "quantity", "rate", "revenue", "score", "tax",
        "total", "value", "weight",
    ];
    has_word(column, &words) && !is_identifier(column)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_named_after_its_file() {
        let of = |files: &[&str]| sources_of(&files.iter().map(PathBuf::from).collect::<Vec<_>>());
        assert_eq!(of(&["/a/Net Sales (EU).CSV.gz", "/gdp/2024-10-20.csv", "/1.csv"]), ["net_sales_eu", "gdp", "data"]);
        assert_eq!(of(&["/a/2026 budget.xlsx", "/charges/1767.51.a3f9.jsonl"]), ["budget", "charges"]);
        assert_eq!(of(&["/a/sales_2026-01.csv", "/a/sales_2026-02.csv", "/a/q1.csv"]), ["sales", "sales", "q1"]);
        assert!(of(&["/a/注文.csv", "/a/顧客.csv"]).iter().all_unique());
    }

    #[test]
    fn only_a_sources_own_id_counts_as_one() {
        let own = [("id", "t"), ("order_id", "raw_orders"), ("company_id", "companies"), ("orderid", "orders")];
        assert!(own.iter().all(|(column, source)| is_own_id(column, source)));
        let foreign = [("order_id", "order_lines"), ("customer_id", "orders"), ("paid", "orders")];
        assert!(!foreign.iter().any(|(column, source)| is_own_id(column, source)));
    }
}
