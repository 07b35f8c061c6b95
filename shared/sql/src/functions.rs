//! The functions that SQL can call: DataFusion's and our own, listed once in a process.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

use crate::{dates, totals};

type Registry<T> = LazyLock<HashMap<String, Arc<T>>>;

pub(crate) static SCALAR: Registry<ScalarUDF> = LazyLock::new(|| {
    let all = SessionStateDefaults::default_scalar_functions().into_iter().chain(dates::functions());
    by_name(all, |function| (function.name(), function.aliases()))
});

pub(crate) static AGGREGATE: Registry<AggregateUDF> = LazyLock::new(|| {
    let all = SessionStateDefaults::default_aggregate_functions().into_iter().chain(totals::functions());
    by_name(all, |function| (function.name(), function.aliases()))
});

/// A later function takes the name from an earlier one.
pub(crate) fn by_name<T>(
    functions: impl IntoIterator<Item = Arc<T>>,
    names: fn(&T) -> (&str, &[String]),
) -> HashMap<String, Arc<T>> {
    let mut found = HashMap::new();
    for function in functions {
        let (name, aliases) = names(&function);
        found.extend(aliases.iter().map(String::as_str).chain([name]).map(|name| (name.to_owned(), function.clone())));
    }
    found
}

/// The types to which a call's arguments are cast, and the type of its result. `None` refuses the call.
type Typing = fn(&[DataType]) -> Option<(Vec<DataType>, DataType)>;

/// A pure function of our own.
#[derive(Debug)]
struct Scalar {
    name: &'static str,
    /// What it takes, in words.
    usage: &'static str,
    typing: Typing,
    run: fn(&ScalarFunctionArgs) -> Result<ColumnarValue>,
    signature: Signature,
}

pub(crate) fn scalar(
    name: &'static str,
    usage: &'static str,
    typing: Typing,
    run: fn(&ScalarFunctionArgs) -> Result<ColumnarValue>,
) -> Arc<ScalarUDF> {
    Arc::new(Scalar { name, usage, typing, run, signature: Signature::user_defined(Volatility::Immutable) }.into())
}

impl Scalar {
    fn types(&self, given: &[DataType]) -> Result<(Vec<DataType>, DataType)> {
        (self.typing)(given).ok_or_else(|| plan_datafusion_err!("{} takes {}", self.name, self.usage))
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.types(given).map(|(arguments, _)| arguments)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.types(given).map(|(_, result)| result)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.run)(&call)
    }
}

/// The operator on two integers as a function that fails on overflow, where DataFusion's own wraps round.
pub(crate) fn checked(operator: Operator) -> Option<Arc<ScalarUDF>> {
    let wide: Typing = |_| Some((vec![DataType::Int64; 2], DataType::Int64));
    Some(match operator {
        Operator::Plus => scalar("add", "integers", wide, |call| apply(&call.args[0], &call.args[1], numeric::add)),
        Operator::Minus => {
            scalar("subtract", "integers", wide, |call| apply(&call.args[0], &call.args[1], numeric::sub))
        }
        Operator::Multiply => {
            scalar("multiply", "integers", wide, |call| apply(&call.args[0], &call.args[1], numeric::mul))
        }
        _ => return None,
    })
}
