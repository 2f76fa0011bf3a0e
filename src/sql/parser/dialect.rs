//! sqlparser's PostgreSQL dialect, with what streaming SQL adds and with a bound on backtracking.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{Expr, Ident, TrimWhereField};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::patterns::opens_input;
use super::tokens::{is_reserved, is_word};

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};
/// sqlparser has no BETWEEN SYMMETRIC, so this word is kept as a prefix of the lower bound.
pub const SYMMETRIC: &str = "SYMMETRIC";

#[derive(Debug)]
pub struct WeirDialect {
    /// sqlparser tries one reading after another, which on nested nonsense takes exponential time.
    operands_left: Cell<usize>,
    /// Set only for text that has SYSTEM_TIME, as with it `at` and `before` can no longer be bare aliases.
    pub has_versions: Cell<bool>,
}

impl WeirDialect {
    pub fn for_text(text: &str) -> Self {
        Self { operands_left: Cell::new(10_000 + 4 * text.len()), has_versions: Cell::new(false) }
    }

    pub fn gave_up(&self) -> bool {
        self.operands_left.get() == 0
    }
}

/// Whether `emit`, before these tokens, opens an EMIT clause rather than being an alias.
fn opens_emit_clause(parser: &Parser) -> bool {
    let next = |n: usize, word: &str| is_word(&parser.peek_nth_token_ref(n).token, word);
    is_word(&parser.get_current_token().token, "emit")
        && (next(0, "changes") || next(0, "final") || (next(0, "on") && next(1, "window")))
}

/// Whether `((SELECT …) UNION …` or the like comes next, which sqlparser would take for an expression in parentheses.
fn opens_compound_subquery(parser: &Parser) -> bool {
    let token = |ahead: usize| &parser.token_at(parser.index() + ahead).token;
    let is_any = |ahead: usize, words: &[&str]| words.iter().any(|word| is_word(token(ahead), word));
    let mut depth = (0..).take_while(|ahead| *token(*ahead) == Token::LParen).count();
    if depth < 2 || !is_any(depth, &["select", "with", "values"]) {
        return false;
    }
    let mut ahead = depth;
    while depth > 1 && *token(ahead) != Token::EOF {
        depth = depth + usize::from(*token(ahead) == Token::LParen) - usize::from(*token(ahead) == Token::RParen);
        ahead += 1;
    }
    is_any(ahead, &["union", "intersect", "except", "order", "limit", "offset", "fetch"])
}

fn may_be_bare_alias(parser: &Parser) -> bool {
    !opens_emit_clause(parser) && !is_reserved(&parser.get_current_token().token)
}

fn symmetry(parser: &mut Parser) -> Result<Expr, ParserError> {
    let is_symmetric = is_word(&parser.next_token().token, SYMMETRIC);
    let bound = parser.parse_subexpr(POSTGRES.prec_value(Precedence::Between))?;
    Ok(if is_symmetric { Expr::Prefixed { prefix: Ident::new(SYMMETRIC), value: Box::new(bound) } } else { bound })
}

/// `trim([side] [[characters] FROM] text [, characters])`. sqlparser lacks some forms, and drops the side of others.
fn trim(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    parser.advance_token();
    let trim_where = parser.parse_one_of_keywords(&[Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING]);
    let trim_where = trim_where.map(|side| match side {
        Keyword::LEADING => TrimWhereField::Leading,
        Keyword::TRAILING => TrimWhereField::Trailing,
        _ => TrimWhereField::Both,
    });
    let starts_with_text = parser.parse_keyword(Keyword::FROM);
    let first = Box::new(parser.parse_expr()?);
    let (expr, trim_what) = if !starts_with_text && parser.parse_keyword(Keyword::FROM) {
        (Box::new(parser.parse_expr()?), Some(first))
    } else {
        (first, parser.consume_token(&Token::Comma).then(|| parser.parse_expr().map(Box::new)).transpose()?)
    };
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Trim { expr, trim_where, trim_what, trim_characters: None })
}

macro_rules! as_in_postgres {
    ($($method:ident),* $(,)?) => {
        $(fn $method(&self) -> bool {
            POSTGRES.$method()
        })*
    };
}

impl Dialect for WeirDialect {
    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(left) = self.operands_left.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.operands_left.set(left);
        let next = parser.peek_token_ref();
        let is_literal = match &next.token {
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => true,
            Token::Word(word) => word.keyword == Keyword::NULL,
            _ => false,
        };
        if parser.get_current_token().token == Token::Period {
            None
        } else if is_literal {
            // Otherwise each literal is first tried as a type's name, at the price of an error message.
            Some(parser.parse_value().map(Expr::Value))
        } else if is_word(&next.token, "trim") && parser.peek_nth_token_ref(1).token == Token::LParen {
            Some(trim(parser))
        } else if is_word(&parser.get_current_token().token, "between")
            && (is_word(&next.token, SYMMETRIC) || is_word(&next.token, "asymmetric"))
        {
            Some(symmetry(parser))
        } else if is_reserved(&next.token) {
            Some(parser.expected_ref("an expression", next))
        } else if opens_compound_subquery(parser) || opens_input(parser) {
            parser.advance_token();
            Some(parser.parse_query().and_then(|it| parser.expect_token(&Token::RParen).map(|_| Expr::Subquery(it))))
        } else {
            None
        }
    }

    fn is_select_item_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        explicit || (may_be_bare_alias(parser) && POSTGRES.is_select_item_alias(explicit, keyword, parser))
    }

    fn is_table_factor_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        explicit || (may_be_bare_alias(parser) && POSTGRES.is_table_factor_alias(explicit, keyword, parser))
    }

    /// Leaves out the signs and the slash, so that `a>=-1` and `a>/* note */1` are what they seem.
    fn is_custom_operator_part(&self, character: char) -> bool {
        !matches!(character, '+' | '-' | '/') && POSTGRES.is_custom_operator_part(character)
    }

    /// With this, every argument is parsed twice, and nested calls take exponential time.
    fn supports_named_fn_args_with_expr_name(&self) -> bool {
        false
    }

    fn supports_named_fn_args_with_assignment_operator(&self) -> bool {
        true
    }

    fn supports_match_recognize(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        self.has_versions.get()
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        POSTGRES.get_next_precedence(parser)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        POSTGRES.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        POSTGRES.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        POSTGRES.is_identifier_part(character)
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        POSTGRES.is_reserved_for_identifier(keyword)
    }

    as_in_postgres!(
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_empty_projections,
        supports_filter_during_aggregation,
        supports_geometric_types,
        supports_group_by_expr,
        supports_interval_options,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_string_escape_constant,
        supports_unicode_string_literal,
    );
}
