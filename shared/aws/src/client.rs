//! One source of credentials and endpoints, one runtime for every request, and one reading of AWS's errors.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use itertools::Itertools;
use landfall_domain::{Context, Error, Result};
use landfall_store::Lake;
use tokio::runtime::Runtime;

use crate::{Bucket, DynamoLedger};

/// The SDKs are built without optimisation, and their futures are large.
pub(crate) const STACK_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Aws {
    pub(crate) config: SdkConfig,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) s3: aws_sdk_s3::Client,
}

impl Aws {
    /// Takes the region, credentials and endpoint from the environment, as the AWS CLI does.
    pub fn connect() -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.enable_all().thread_stack_size(STACK_BYTES).build().context("starting threads")?;
        let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(5));
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .retry_config(RetryConfig::standard().with_max_attempts(5).with_initial_backoff(Duration::from_millis(100)))
            .timeout_config(timeouts.read_timeout(Duration::from_secs(120)).build());
        let config = runtime.block_on(loader.load());
        if config.region().is_none() {
            return Err(Error::settings("no AWS region is set. Set AWS_REGION, or `region` in your AWS profile"));
        }
        Ok(Self { s3: aws_sdk_s3::Client::new(&config), config, runtime: Arc::new(runtime) })
    }

    pub fn lake(&self, raw_bucket: &str, tables_bucket: &str, ledger_table: &str) -> Lake {
        let tables = Arc::new(Bucket::new(self, tables_bucket));
        let ledger = Arc::new(DynamoLedger::new(self, ledger_table, tables.clone()));
        Lake { raw: Arc::new(Bucket::new(self, raw_bucket)), tables, ledger }
    }

    /// Runs `future` on this thread, whichever runtime the thread belongs to. Ours drives the sockets.
    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let _ours = self.runtime.enter();
        futures::executor::block_on(Box::pin(tokio::task::coop::unconstrained(future)))
    }
}

/// The HTTP status of a refused request.
pub(crate) fn status<E>(error: &SdkError<E, HttpResponse>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

/// Words an error that the SDK has given up retrying. It is transient if a later try may succeed.
pub(crate) fn failure<E>(doing: impl Display, error: &SdkError<E, HttpResponse>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let code = error.code().unwrap_or_default();
    let passing =
        ["Throttl", "LimitExceeded", "ThroughputExceeded", "Timeout", "Concurrent", "InternalError", "Expired"];
    let transient = match error {
        SdkError::ConstructionFailure(_) => false,
        SdkError::DispatchFailure(dispatch) => dispatch.is_io() || dispatch.is_timeout() || !dispatch.is_user(),
        SdkError::ServiceError(_) => {
            matches!(status(error), Some(408 | 409 | 429 | 500..)) || passing.iter().any(|word| code.contains(word))
        }
        _ => true,
    };
    let cause = match error.message() {
        Some(message) => format!("{code}: {message}"),
        None => std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source()).join(": "),
    };
    let message = format!("cannot {doing}: {cause}");
    if transient { Error::transient(message) } else { Error::failed(message) }
}

/// How often a conflict that the SDK does not retry is tried again.
pub(crate) const ATTEMPTS: u32 = 8;

/// Waits a random time whose bound doubles with each attempt.
pub(crate) async fn back_off(attempt: u32) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=25 << attempt))).await;
}
