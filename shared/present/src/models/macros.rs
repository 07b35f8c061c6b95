//! Finds macros and generic tests. As in dbt, any file can call any of them, and they can `return()` a value.
//!
//! Each becomes a template of its own, compiled on its first call. So one that is never called does no harm.

use std::collections::BTreeMap;

/// The name of the macro inside its own template, so that even a call to itself goes through [`super::jinja`].
pub const BODY: &str = "__macro";
pub const BUILTIN_FILE: &str = "landfall's own macros";

pub struct Macro {
    pub file: String,
    /// Its lines have the numbers that they have in the file.
    pub template: String,
}

/// By name. The generic test `x` is the macro `test_x`, and `package.x` is `package__x`.
pub fn find<'a>(files: impl Iterator<Item = (&'a str, &'a str)>) -> Result<BTreeMap<String, Macro>, String> {
    let mut macros = BTreeMap::<String, Macro>::new();
    for (file, text) in [(BUILTIN_FILE, include_str!("builtin.sql"))].into_iter().chain(files) {
        let line = |offset: usize| text[..offset].matches('\n').count();
        let (mut open, mut depth) = (None, 0);
        for tag in tags(text) {
            match tag.word {
                "macro" | "test" => {
                    open = open.or(Some(tag));
                    depth += 1;
                }
                "endmacro" | "endtest" if depth > 1 => depth -= 1,
                "endmacro" | "endtest" => {
                    let Some(first) = open.take() else { continue };
                    depth = 0;
                    let header = &text[first.word_end..tag.start];
                    let (name, rest) = header.split_at(header.find('(').unwrap_or(0));
                    let name =
                        if first.word == "test" { format!("test_{}", name.trim()) } else { name.trim().to_owned() };
                    let trim = if text[tag.start..].starts_with("{%-") { "-" } else { "" };
                    let template =
                        format!("{}{{% macro {BODY}{rest}{{%{trim} endmacro %}}", "\n".repeat(line(first.start)));
                    if let Some(other) = macros.insert(name.clone(), Macro { file: file.to_owned(), template })
                        && other.file != BUILTIN_FILE
                    {
                        return Err(format!("the macro {name} is defined twice, in {} and in {file}", other.file));
                    }
                }
                _ => {}
            }
        }
        if let Some(tag) = open {
            return Err(format!("{file}, line {}: this {1} has no end{1}", line(tag.start) + 1, tag.word));
        }
    }
    Ok(macros)
}

/// The opening of a `{% word ... %}`.
#[derive(Clone, Copy)]
pub struct Tag<'a> {
    pub start: usize,
    pub word: &'a str,
    word_end: usize,
}

/// The tags outside comments.
pub fn tags(text: &str) -> impl Iterator<Item = Tag<'_>> {
    let mut comment_end = 0;
    text.match_indices('{').filter_map(move |(start, _)| {
        let rest = &text[start + 1..];
        if start >= comment_end && rest.starts_with('#') {
            comment_end = start + rest.find("#}").unwrap_or(rest.len());
        }
        let inside =
            rest.strip_prefix('%').filter(|_| start >= comment_end)?.trim_start_matches(['-', '+']).trim_start();
        let word = &inside[..inside.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(inside.len())];
        Some(Tag { start, word, word_end: text.len() - inside.len() + word.len() })
    })
}
