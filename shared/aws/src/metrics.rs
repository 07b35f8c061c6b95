//! CloudWatch metrics in the embedded format: a log line that CloudWatch reads, with no request made.

use serde_json::{Map, Value, json};

use crate::Function;

/// The dashboard and the alarms in infra/template.yaml use these names.
#[derive(Debug, Clone, Copy)]
pub enum Metric {
    FilesReceived,
    BytesReceived,
    FilesUnmatched,
    FilesUnreadable,
    FilesMissed,
    FilesRejected,
    RowsStaged,
    RowsQuarantined,
    /// The sum of the rows and files that need a person, which [`Function::measure`] adds.
    SetAside,
    Releases,
    ReleasesHeldBack,
    SecondsToRelease,
    SourcesLate,
    SourcesStale,
}

impl Metric {
    /// Whether zero is news too.
    fn is_level(self) -> bool {
        matches!(self, Self::SourcesLate | Self::SourcesStale)
    }

    fn is_set_aside(self) -> bool {
        matches!(self, Self::FilesUnmatched | Self::FilesUnreadable | Self::FilesRejected | Self::RowsQuarantined)
    }

    fn unit(self) -> &'static str {
        match self {
            Self::BytesReceived => "Bytes",
            Self::SecondsToRelease => "Seconds",
            _ => "Count",
        }
    }
}

impl Function {
    /// Counts of zero are left out, since CloudWatch bills for each metric that it is sent.
    pub fn measure(&self, values: &[(Metric, u64)]) {
        let (mut line, mut declared) = (Map::new(), Vec::new());
        let set_aside = values.iter().filter(|(metric, _)| metric.is_set_aside()).map(|(_, value)| value).sum();
        let values = [values, &[(Metric::SetAside, set_aside)]].concat();
        for (metric, value) in values.iter().filter(|(metric, value)| *value > 0 || metric.is_level()) {
            declared.push(json!({"Name": format!("{metric:?}"), "Unit": metric.unit()}));
            line.insert(format!("{metric:?}"), json!(value));
        }
        if !declared.is_empty() {
            let directive = json!({"Namespace": "landfall", "Dimensions": [["Stack"]], "Metrics": declared});
            let at = landfall_domain::now().timestamp_millis();
            line.insert("_aws".into(), json!({"Timestamp": at, "CloudWatchMetrics": [directive]}));
            line.insert("Stack".into(), json!(self.stack));
            println!("{}", Value::Object(line));
        }
    }
}
