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
    Releases,
    ReleasesHeldBack,
    SecondsToRelease,
    SourcesLate,
    SourcesStale,
}

impl Metric {
    fn unit(self) -> &'static str {
        match self {
            Self::BytesReceived => "Bytes",
            Self::SecondsToRelease => "Seconds",
            _ => "Count",
        }
    }
}

impl Function {
    /// Zeros are left out: CloudWatch bills only for the metrics that it is sent.
    pub fn measure(&self, values: &[(Metric, u64)]) {
        let (mut line, mut declared) = (Map::new(), Vec::new());
        for (metric, value) in values.iter().filter(|(_, value)| *value > 0) {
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
