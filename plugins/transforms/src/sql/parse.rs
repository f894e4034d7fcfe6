//! Reading `select` and `where`. All that does not depend on a schema is refused here, when the config is checked.

use sqlparser::ast::{Expr, SelectItem, WildcardAdditionalOptions};
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};
use tidewire_sdk::{Definition, Kind, OptionValue, Zone, is_same_name};

use super::compile::Compiler;

const MAX_TOKENS: usize = 8000;

pub enum Item {
    All,
    Named(String, Box<Expr>),
}

pub struct Projection(pub Vec<Item>);

pub struct Condition(pub Expr);

fn parse<T>(
    text: &str,
    keyword: &str,
    read: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T, String> {
    let unreadable = |error: &dyn std::fmt::Display| {
        format!("it is not SQL: {:.200}", error.to_string().trim_start_matches("sql parser error: "))
    };
    let mut tokens =
        Tokenizer::new(&MySqlDialect {}, text).tokenize_with_location().map_err(|error| unreadable(&error))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.len() > MAX_TOKENS {
        return Err(format!("expected up to {MAX_TOKENS} names, values and signs"));
    }
    // As they are when pasted from a query.
    tokens.pop_if(|last| last.token == Token::SemiColon);
    let is_keyword = |token: &Token| matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword));
    let skipped = usize::from(tokens.first().is_some_and(|first| is_keyword(&first.token)));
    let mut parser = Parser::new(&MySqlDialect {}).with_tokens_with_locations(tokens.split_off(skipped));
    let parsed = read(&mut parser).map_err(|error| unreadable(&error))?;
    parser.expect_token(&Token::EOF).map(|_| parsed).map_err(|error| unreadable(&error))
}

/// A dot is part of a name, as `Flatten` makes them.
pub fn column_name(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => Some(parts.iter().map(|part| &*part.value).collect::<Vec<_>>().join(".")),
        _ => None,
    }
}

/// Returns whether it reads the clock.
fn check(expression: &Expr) -> Result<bool, String> {
    let mut compiler = Compiler::new(None, Zone::utc());
    compiler.compile(expression).map(|_| compiler.reads_clock)
}

impl OptionValue for Projection {
    const KIND: Kind = Kind::Text;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        let mut items = Vec::new();
        for (item, place) in parse(text, "select", |parser| parser.parse_comma_separated(Parser::parse_select_item))?
            .into_iter()
            .zip(1..)
        {
            let item = match item {
                SelectItem::Wildcard(options) if options == WildcardAdditionalOptions::default() => Item::All,
                SelectItem::ExprWithAlias { expr, alias } => {
                    check(&expr).map(|_| Item::Named(alias.value, Box::new(expr)))?
                }
                SelectItem::UnnamedExpr(expr) => {
                    let name = check(&expr).map(|_| column_name(&expr))?;
                    Item::Named(name.ok_or(format!("item {place} needs a name: add AS and one"))?, Box::new(expr))
                }
                _ => return Err(format!("item {place} must be * or an expression")),
            };
            let is_twin = |other: &Item| match (other, &item) {
                (Item::Named(other, _), Item::Named(name, _)) => is_same_name(other, name),
                (other, item) => matches!((other, item), (Item::All, Item::All)),
            };
            if items.iter().any(is_twin) {
                return Err(format!("item {place} has the name of an earlier one"));
            }
            items.push(item);
        }
        Ok(Self(items))
    }
}

impl OptionValue for Condition {
    const KIND: Kind = Kind::Text;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        let condition = parse(text, "where", |parser| parser.parse_expr())?;
        if check(&condition)? {
            return Err("it reads the clock, so rows would leave the filter with no change to say so. Compare with a fixed time".into());
        }
        Ok(Self(condition))
    }
}
