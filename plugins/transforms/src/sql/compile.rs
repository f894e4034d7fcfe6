//! Compiling the parser's tree to a [`Typed`]. Operators and special syntax first become calls of named functions.

use sqlparser::ast::{
    BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, InTarget, Interval, TrimWhereField, UnaryOperator, Value as Literal,
};
use tidewire_sdk::{Conventions, Schema, Zone};

use super::convert::{Context, parse_exact};
use super::datum::{Datum, Kind, MAX_SCALE};
use super::expression::{Compiled, Typed};
use super::functions::{casts, dates, logic, numbers, strings};

const MAX_DEPTH: usize = 200;

/// A column that an expression names.
#[derive(Clone, PartialEq)]
pub enum Input {
    Column(usize),
    Missing(String),
}

pub struct Compiler<'s> {
    /// If there is no schema, every name is compiled as a column with no type.
    schema: Option<&'s Schema>,
    pub context: Context,
    /// The columns that the compiled expressions read.
    pub inputs: Vec<Input>,
    /// Whether a compiled expression reads the current time.
    pub reads_clock: bool,
    depth: usize,
}

fn unsupported(what: impl std::fmt::Display) -> String {
    format!(
        "{:.100} is not supported. The manual's page on transforms lists the supported functions",
        what.to_string()
    )
}

/// Whether the expression is a comparison. A chain of comparisons is refused, because the parser and the database would
/// group it differently.
fn is_comparison(expression: &Expr) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
    matches!(
        expression,
        Expr::BinaryOp {
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship,
            ..
        } | Expr::Like { .. }
            | Expr::RLike { .. }
            | Expr::Between { .. }
            | Expr::In { .. }
    )
}

impl<'s> Compiler<'s> {
    pub fn new(schema: Option<&'s Schema>, zone: Zone) -> Self {
        let context = Context {
            zone,
            conventions: schema.map(Schema::conventions).unwrap_or_default(),
        };
        Self {
            schema,
            context,
            inputs: Vec::new(),
            reads_clock: false,
            depth: 0,
        }
    }

    pub fn compile(&mut self, expression: &Expr) -> Compiled {
        if self.depth == MAX_DEPTH {
            return Err(format!(
                "it nests or chains more than {MAX_DEPTH} operations. For many values, use IN"
            ));
        }
        self.depth += 1;
        // The work is in separate functions, so that the stack frames of this recursion stay small.
        let compiled = match (column_name(expression), expression) {
            (Some(name), _) => Ok(self.column(name)),
            (_, Expr::Nested(inner)) => self.compile(inner),
            (_, Expr::Value(literal)) => constant(&literal.value),
            _ => to_call(expression).and_then(|call| self.finish(call)),
        };
        self.depth -= 1;
        compiled
    }

    fn column(&mut self, name: String) -> Typed {
        let found = self.schema.and_then(|schema| Some((schema, schema.position(&name)?)));
        let input = found.map_or(Input::Missing(name), |(_, index)| Input::Column(index));
        if !self.inputs.contains(&input) {
            self.inputs.push(input);
        }
        let Some((schema, index)) = found else {
            return Typed::lazy(Kind::Untyped, Vec::new(), |_, _| Ok(Datum::Null));
        };
        let kind = Kind::of(&schema.columns()[index]);
        let context = Context {
            conventions: Conventions::default(),
            ..self.context
        };
        Typed::lazy(kind, Vec::new(), move |_, image| context.read(image.get(index), kind))
    }

    fn finish(
        &mut self,
        Call {
            name,
            arguments,
            detail,
            is_negated,
        }: Call<'_>,
    ) -> Compiled {
        let arguments = arguments.into_iter().map(|argument| match argument {
            Argument::Expression(expression) => self.compile(expression),
            Argument::Ready(typed) => Ok(typed),
        });
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let context = self.context;
        self.reads_clock |= dates::CLOCKS.contains(&&*name) || name == "UNIX_TIMESTAMP" && arguments.is_empty();
        let called = match &*name {
            name if logic::NAMES.contains(&name) => logic::call(context, name, arguments),
            name if numbers::NAMES.contains(&name) => numbers::call(context, name, arguments),
            name if strings::NAMES.contains(&name) => strings::call(context, name, arguments),
            name if dates::NAMES.contains(&name) || dates::CLOCKS.contains(&name) => {
                dates::call(context, name, &detail, arguments)
            }
            "CAST" => casts::cast(context, &detail, arguments),
            "||" => Err("|| means OR to the database and CONCAT to Flink. Write one of those".into()),
            name => Err(unsupported(name)),
        };
        if is_negated {
            logic::call(context, "NOT", vec![called?])
        } else {
            called
        }
    }
}

fn to_call(expression: &Expr) -> Result<Call<'_>, String> {
    let call = match expression {
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => Call::of("NOT", [&**expr]),
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => Call::of("NEGATE", [&**expr]),
        Expr::UnaryOp {
            op: UnaryOperator::Plus,
            expr,
        } => Call::of("COALESCE", [&**expr]),
        Expr::BinaryOp { left, op, right } => match (&**left, op, &**right) {
            (date, BinaryOperator::Plus, Expr::Interval(interval))
            | (Expr::Interval(interval), BinaryOperator::Plus, date) => date_shift("DATE_ADD", date, interval)?,
            (date, BinaryOperator::Minus, Expr::Interval(interval)) => date_shift("DATE_SUB", date, interval)?,
            _ => Call::of(op, [&**left, right]),
        },
        Expr::IsNull(inner) | Expr::IsUnknown(inner) => Call::of("ISNULL", [&**inner]),
        Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => Call::of("ISNULL", [&**inner]).negated(true),
        Expr::IsTrue(inner) => Call::of("IS TRUE", [&**inner]),
        Expr::IsNotTrue(inner) => Call::of("IS TRUE", [&**inner]).negated(true),
        Expr::IsFalse(inner) => Call::of("IS FALSE", [&**inner]),
        Expr::IsNotFalse(inner) => Call::of("IS FALSE", [&**inner]).negated(true),
        Expr::IsNotDistinctFrom(left, right) => Call::of("<=>", [&**left, right]),
        Expr::IsDistinctFrom(left, right) => Call::of("<=>", [&**left, right]).negated(true),
        Expr::In {
            expr,
            target: InTarget::List(list),
            negated,
            ..
        } => Call::of("IN", [&**expr].into_iter().chain(list)).negated(*negated),
        Expr::Between {
            expr,
            negated,
            low,
            high,
        } => Call::of("BETWEEN", [&**expr, low, high]).negated(*negated),
        Expr::Like {
            negated,
            any: false,
            expr,
            pattern,
            escape_char,
        } => Call::of("LIKE", [&**expr, pattern].into_iter().chain(escape_char.as_deref())).negated(*negated),
        Expr::RLike {
            negated, expr, pattern, ..
        } => Call::of("REGEXP_LIKE", [&**expr, pattern]).negated(*negated),
        Expr::Case {
            operand,
            conditions,
            else_result,
            ..
        } => {
            let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
            let name = if operand.is_some() { "CASE OF" } else { "CASE" };
            Call::of(name, operand.as_deref().into_iter().chain(branches))
                .with_last(else_result.as_deref(), Typed::null)
        }
        Expr::Cast {
            kind: CastKind::Cast,
            expr,
            data_type,
            format: None,
        } => Call::of("CAST", [&**expr]).with_detail(data_type),
        Expr::Convert {
            is_try: false,
            expr,
            data_type: Some(ty),
            charset: None,
            ..
        } => Call::of("CAST", [&**expr]).with_detail(ty),
        Expr::TypedString(typed) => {
            // In SQL, a TIMESTAMP literal has no time zone.
            let ty = match &*typed.data_type.to_string() {
                "TIMESTAMP" => "DATETIME(6)".to_owned(),
                "TIME" => "TIME(6)".to_owned(),
                other => other.to_owned(),
            };
            let text = constant(&typed.value.value)?;
            Call::of("CAST", []).with_last(None, || text).with_detail(ty)
        }
        Expr::Extract { field, expr, .. } => Call::of(field, [&**expr]),
        Expr::Ceil {
            expr,
            field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
        } => Call::of("CEIL", [&**expr]),
        Expr::Floor {
            expr,
            field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
        } => Call::of("FLOOR", [&**expr]),
        Expr::Position { expr, r#in } => Call::of("LOCATE", [&**expr, r#in]),
        Expr::Substring {
            expr,
            substring_from: Some(from),
            substring_for,
            ..
        } => Call::of("SUBSTRING", [&**expr, from].into_iter().chain(substring_for.as_deref())),
        Expr::Trim {
            trim_where,
            trim_what,
            expr,
            trim_characters: None,
        } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "LTRIM",
                Some(TrimWhereField::Trailing) => "RTRIM",
                _ => "TRIM",
            };
            Call::of(name, [&**expr].into_iter().chain(trim_what.as_deref()))
        }
        Expr::Function(function) => function_call(function)?,
        _ => return Err(unsupported(expression)),
    };
    let has_comparison = call
        .arguments
        .iter()
        .any(|argument| matches!(argument, Argument::Expression(inner) if is_comparison(inner)));
    if is_comparison(expression) && has_comparison {
        return Err("it compares the outcome of a comparison. Add parentheses, or use AND".into());
    }
    Ok(call)
}

/// A call of a function whose arguments are not compiled yet.
struct Call<'e> {
    name: String,
    arguments: Vec<Argument<'e>>,
    /// The unit of a date function, or the target type of a CAST.
    detail: String,
    is_negated: bool,
}

enum Argument<'e> {
    Expression(&'e Expr),
    Ready(Typed),
}

impl<'e> Call<'e> {
    fn of(name: impl ToString, arguments: impl IntoIterator<Item = &'e Expr>) -> Self {
        let arguments = arguments.into_iter().map(Argument::Expression).collect();
        Self {
            name: name.to_string().to_uppercase(),
            arguments,
            detail: String::new(),
            is_negated: false,
        }
    }

    /// Adds `last` as an argument, or the result of `otherwise` if there is none.
    fn with_last(mut self, last: Option<&'e Expr>, otherwise: impl FnOnce() -> Typed) -> Self {
        self.arguments
            .push(last.map_or_else(|| Argument::Ready(otherwise()), Argument::Expression));
        self
    }

    fn with_detail(self, detail: impl ToString) -> Self {
        Self {
            detail: detail.to_string().to_uppercase(),
            ..self
        }
    }

    fn negated(self, is_negated: bool) -> Self {
        Self { is_negated, ..self }
    }
}

fn date_shift<'e>(name: &str, date: &'e Expr, interval: &'e Interval) -> Result<Call<'e>, String> {
    match (&interval.leading_field, &interval.last_field) {
        (Some(unit), None) => Ok(Call::of(name, [date, &interval.value]).with_detail(unit)),
        _ => Err(unsupported(interval)),
    }
}

fn function_call(function: &Function) -> Result<Call<'_>, String> {
    let listed = match &function.args {
        _ if function.over.is_some() || function.filter.is_some() => return Err(unsupported(function)),
        FunctionArguments::None => &[][..],
        FunctionArguments::List(list) if list.duplicate_treatment.is_none() && list.clauses.is_empty() => &list.args,
        _ => return Err(unsupported(function)),
    };
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref inner)) = argument {
            Some(inner)
        } else {
            None
        }
    };
    let arguments: Vec<&Expr> = listed
        .iter()
        .map(plain)
        .collect::<Option<_>>()
        .ok_or_else(|| unsupported(function))?;
    let name = function.name.to_string().to_uppercase();
    match (&*name, &*arguments) {
        ("DATE_ADD" | "ADDDATE", &[date, Expr::Interval(interval)]) => date_shift("DATE_ADD", date, interval),
        ("DATE_SUB" | "SUBDATE", &[date, Expr::Interval(interval)]) => date_shift("DATE_SUB", date, interval),
        ("TIMESTAMPADD", &[unit, amount, date]) => Ok(Call::of("DATE_ADD", [date, amount]).with_detail(unit)),
        ("TIMESTAMPDIFF", &[unit, from, to]) => Ok(Call::of(name, [from, to]).with_detail(unit)),
        _ => Ok(Call::of(name, arguments)),
    }
}

fn constant(literal: &Literal) -> Compiled {
    let too_large = || format!("the number {:.100} is out of range", literal.to_string());
    Ok(match literal {
        Literal::Null => Typed::null(),
        Literal::Boolean(flag) => Typed::literal(Kind::Bool, Datum::truth(*flag)),
        Literal::SingleQuotedString(text)
        | Literal::DoubleQuotedString(text)
        | Literal::NationalStringLiteral(text) => Typed::text(text),
        Literal::HexStringLiteral(digits) => Typed::literal(
            Kind::Bytes,
            Datum::Bytes(hex::decode(digits).map_err(|_| unsupported(literal))?.into()),
        ),
        Literal::Number(digits, _) if digits.contains(['e', 'E']) => {
            let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
            Typed::literal(Kind::Double, Datum::Double(number.ok_or_else(too_large)?))
        }
        Literal::Number(digits, _) => match digits.parse::<u64>() {
            Ok(number) => Typed::literal(
                Kind::Int {
                    unsigned: i64::try_from(number).is_err(),
                },
                Datum::Int(number.into()),
            ),
            Err(_) => {
                let number = parse_exact(digits).ok_or_else(too_large)?;
                let kind = Kind::decimal(number.fractional_digit_count().clamp(0, MAX_SCALE.into()) as u8);
                Typed::literal(kind, Datum::Decimal(number).within(kind).map_err(|_| too_large())?)
            }
        },
        _ => return Err(unsupported(literal)),
    })
}

/// Returns the name of the column, if the expression is only a column. A dot is part of the name, because `Flatten`
/// makes such names.
pub fn column_name(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => Some(parts.iter().map(|part| &*part.value).collect::<Vec<_>>().join(".")),
        _ => None,
    }
}
