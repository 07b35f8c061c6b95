//! A deployed stack, as the command line reaches it.

use std::collections::HashMap;

use aws_sdk_cloudformation::error::ProvideErrorMetadata;
use landfall_domain::{Error, Result};
use landfall_store::{Lake, unique};

use crate::client::failure;
use crate::{Aws, Tally, Work, Workflow};

pub struct Stack {
    aws: Aws,
    name: String,
    outputs: HashMap<String, String>,
}

impl Stack {
    /// Reads the stack's CloudFormation outputs.
    pub fn connect(name: &str) -> Result<Self> {
        let aws = Aws::connect()?;
        let reply =
            aws.wait(aws_sdk_cloudformation::Client::new(&aws.config).describe_stacks().stack_name(name).send());
        let reply = reply.map_err(|error| match (error.code(), aws.config.region()) {
            (Some("ValidationError"), Some(region)) => Error::settings(format!(
                "there is no stack `{name}` in {region}. Check AWS_REGION, or create it with `make deploy STACK={name}`"
            )),
            _ => failure(format_args!("find the stack `{name}`"), &error),
        })?;
        let outputs = reply.stacks.into_iter().flatten().flat_map(|stack| stack.outputs).flatten();
        let outputs = outputs.filter_map(|output| output.output_key.zip(output.output_value)).collect();
        Ok(Self { aws, name: name.to_owned(), outputs })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// One of the template's outputs, such as `Landing`.
    pub fn output(&self, key: &str) -> Result<&str> {
        self.outputs.get(key).map(String::as_str).ok_or_else(|| {
            Error::settings(format!("`{}` is not a finished landfall stack: it has no output {key}", self.name))
        })
    }

    /// The stack's lake. One of a newer format is refused.
    pub fn lake(&self) -> Result<Lake> {
        let lake = self.aws.lake(self.output("RawBucket")?, self.output("TablesBucket")?, self.output("LedgerTable")?);
        lake.check_format().map(|()| lake)
    }

    /// Starts a sweep: whatever is new or unfinished is loaded, and the models are published.
    ///
    /// With `wait`, it returns when that is done. A failed sweep or release is then an error, and failed batches
    /// and a held-back release are in the tally. Without, the tally is empty.
    pub fn sweep(&self, wait: bool) -> Result<Tally> {
        let workflow = Workflow::new(&self.aws, self.output("StateMachine")?);
        let execution = workflow.start(&Work { id: unique(), awaited: true, ..Work::default() })?;
        if wait { Ok(workflow.finished(&execution)?.tally) } else { Ok(Tally::default()) }
    }
}
