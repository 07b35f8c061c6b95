//! Starts executions of the state machine, and waits for them.

use std::time::Duration;

use aws_sdk_sfn::Client;
use aws_sdk_sfn::error::ProvideErrorMetadata;
use aws_sdk_sfn::types::ExecutionStatus;
use landfall_domain::{Context, Error, Result};

use crate::client::failure;
use crate::{Aws, Work};

pub struct Workflow {
    aws: Aws,
    client: Client,
    arn: String,
}

impl Workflow {
    pub fn new(aws: &Aws, arn: &str) -> Self {
        Self { aws: aws.clone(), client: Client::new(&aws.config), arn: arn.to_owned() }
    }

    /// Returns the execution's ARN. Starting the same work twice starts it once.
    pub fn start(&self, work: &Work) -> Result<String> {
        let about =
            if work.source.is_empty() { format!("{:?}", work.next).to_lowercase() } else { work.source.clone() };
        let name = format!("{:.60}-{}", about.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), work.id);
        let input = serde_json::to_string(work).context("writing an execution's input")?;
        match self.aws.wait(self.client.start_execution().state_machine_arn(&self.arn).name(&name).input(input).send())
        {
            Err(error) if error.code() != Some("ExecutionAlreadyExists") => Err(failure("start the workflow", &error)),
            _ => Ok(format!("{}:{name}", self.arn.replace(":stateMachine:", ":execution:"))),
        }
    }

    /// The work as the execution left it, or why it failed.
    pub fn finished(&self, execution: &str) -> Result<Work> {
        let mut pause = Duration::from_millis(100);
        loop {
            let reply = self.aws.wait(self.client.describe_execution().execution_arn(execution).send());
            let reply = reply.map_err(|error| failure("follow the workflow", &error))?;
            match reply.status() {
                ExecutionStatus::Running => std::thread::sleep(pause),
                ExecutionStatus::Succeeded => {
                    let work: Work = serde_json::from_str(reply.output().unwrap_or_default()).context(execution)?;
                    return work.continued_in.clone().map_or(Ok(work), |next| self.finished(&next));
                }
                status => {
                    let cause = reply.cause().or(reply.error()).unwrap_or(status.as_str());
                    return Err(Error::failed(format!("{cause}\nThe execution is {execution}")));
                }
            }
            pause = pause.mul_f32(1.2).min(Duration::from_secs(3));
        }
    }
}
