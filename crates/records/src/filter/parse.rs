//! From text to a syntax tree of bounded size.

use icesync_api::{Fault, Result};
use sqlparser::{
    ast,
    dialect::Dialect,
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, Tokenizer},
};

use super::refused;
use crate::limits::{FILTER_BYTES, FILTER_DEPTH, FILTER_TERMS};

/// Standard SQL with Spark's backticks. The parser's generic dialect reads names such as `user` as functions.
#[derive(Debug)]
struct Sql;

impl Dialect for Sql {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }
}

pub fn parse(sql: &str) -> Result<ast::Expr> {
    if sql.len() > FILTER_BYTES {
        return Err(refused(format!("has {} bytes, and the limit is {FILTER_BYTES}; shorten it", sql.len())));
    }
    let tokens = Tokenizer::new(&Sql, sql).tokenize_with_location().map_err(|error| syntax(error.into()))?;
    let significant = || tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_)));
    match significant().next() {
        None => return Err(refused("is empty; write a condition, or leave the field out")),
        Some(Token::Word(word)) if matches!(word.keyword, Keyword::WHERE | Keyword::SELECT) => {
            return Err(refused(format!("starts with `{word}`; write only the condition, such as `status = 'live'`")));
        }
        Some(_) => {}
    }
    // A chain of operators is a tree as deep as the chain is long, which the parser's own limit does not see.
    let is_term = |token: &&Token| !matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_));
    if significant().filter(is_term).count() > FILTER_TERMS {
        return Err(refused(format!("has more than {FILTER_TERMS} names and operators; write long lists with `IN`")));
    }
    let mut parser = Parser::new(&Sql).with_recursion_limit(2 * FILTER_DEPTH).with_tokens_with_locations(tokens);
    let condition = parser.parse_expr().map_err(syntax)?;
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(condition),
        rest => Err(refused(format!(
            "goes on with `{:.60}` after its condition{}; join conditions with AND or OR",
            rest.token.to_string(),
            rest.span.start
        ))),
    }
}

pub fn too_deep() -> Fault {
    refused(format!("is nested more than {FILTER_DEPTH} deep; simplify it"))
}

fn syntax(error: ParserError) -> Fault {
    match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::TokenizerError(why) | ParserError::ParserError(why) => refused(format!("is not SQL: {why:.300}")),
    }
}
