//! Edits SQL that another engine will run. It is never parsed, so any dialect passes through as it was typed.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::RESERVED_FOR_TABLE_ALIAS;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use landfall_domain::Time;

use crate::SqlError;

fn tokens(sql: &str) -> Result<Vec<Token>, SqlError> {
    Ok(Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize().map_err(ParserError::from)?)
}

/// Replaces the dotted names for which `rename` has an answer. A table with no alias keeps its old name as one.
pub fn rename_tables(sql: &str, mut rename: impl FnMut(&[String]) -> Option<String>) -> Result<String, SqlError> {
    let tokens = tokens(sql)?;
    let (mut renamed, mut rest) = (String::new(), &tokens[..]);
    while !rest.is_empty() {
        let mut length = 1;
        while let [Token::Word(_), Token::Period, Token::Word(_), ..] = &rest[length - 1..] {
            length += 2;
        }
        let (name, after) = rest.split_at(length);
        let part = |token: &Token| match token {
            Token::Word(word) if word.quote_style.is_some() => Some(word.value.clone()),
            Token::Word(word) => Some(word.value.to_lowercase()),
            _ => None,
        };
        let parts: Vec<String> = name.iter().filter_map(part).collect();
        match (parts.len() > 1).then(|| rename(&parts)).flatten() {
            Some(new) => {
                renamed += &new;
                let next = after.iter().find(|token| !matches!(token, Token::Whitespace(_)));
                let is_alias = |keyword| !RESERVED_FOR_TABLE_ALIAS.contains(keyword);
                if !matches!(next, Some(Token::Word(word)) if is_alias(&word.keyword)) {
                    renamed += &format!(" AS {}", name[length - 1]);
                }
            }
            None => renamed.extend(name.iter().map(Token::to_string)),
        }
        rest = after;
    }
    Ok(renamed)
}

/// Writes `clock` out wherever the SQL reads the date or time, and drops semicolons.
pub fn fix_clock(sql: &str, clock: Time) -> Result<String, SqlError> {
    let (tokens, mut fixed) = (tokens(sql)?, String::new());
    let (date, instant) = (clock.format("DATE '%F'"), clock.format("TIMESTAMP '%F %T%.3f'"));
    let is = |token: &Token, name: &str| token.to_string().eq_ignore_ascii_case(name);
    let mut rest = &tokens[..];
    while let [first, after @ ..] = rest {
        rest = after.strip_prefix(&[Token::LParen, Token::RParen]).unwrap_or(after);
        if is(first, "current_date") {
            fixed += &date.to_string();
        } else if is(first, "current_timestamp")
            || is(first, "localtimestamp")
            || (is(first, "now") && rest.len() < after.len())
        {
            fixed += &instant.to_string();
        } else {
            fixed.extend((*first != Token::SemiColon).then(|| first.to_string()));
            rest = after;
        }
    }
    Ok(fixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_is_written_out() {
        let fixed = fix_clock("SELECT CURRENT_DATE, now(), now, 'now()', f();", Time::default()).unwrap();
        assert_eq!(fixed, "SELECT DATE '1970-01-01', TIMESTAMP '1970-01-01 00:00:00.000', now, 'now()', f()");
    }

    #[test]
    fn renaming_leaves_text_and_aliases_alone() {
        let sql = "SELECT 'it''s a.b', x -> x FROM a.b -- a.b\nJOIN \"a\".b t ON t.b";
        let renamed = rename_tables(sql, |parts| (parts == ["a", "b"]).then(|| "p".into())).unwrap();
        assert_eq!(renamed, "SELECT 'it''s a.b', x -> x FROM p AS b -- a.b\nJOIN p t ON t.b");
    }
}
