//! Reads S3's notifications, whether they come directly or inside SQS messages.

pub use aws_lambda_events::sqs::SqsBatchResponse;
use aws_lambda_events::{s3::S3Event, sqs::SqsEvent};
use landfall_domain::{Context, Error, Result};
use landfall_store::Notice;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use crate::LandingBucket;
use crate::landing::UNVERSIONED;

/// One notification, which succeeds or fails as a whole.
pub struct Message {
    /// SQS's id for it. A direct notification has none.
    pub id: Option<String>,
    pub notices: Result<Vec<Notice>>,
}

pub fn messages(event: &Value, landing: &LandingBucket) -> Result<Vec<Message>> {
    let read = |event: &Value| notices(event, &landing.bucket.name, &landing.prefix);
    if event["Records"][0]["eventSource"] != "aws:sqs" {
        return Ok(vec![Message { id: None, notices: read(event) }]);
    }
    let queued = SqsEvent::deserialize(event).context("reading an SQS event")?.records.into_iter().map(|record| {
        let body = serde_json::from_str(&record.body.unwrap_or_default()).context("this message is not an S3 event");
        Message { id: record.message_id, notices: body.and_then(|body| read(&body)) }
    });
    Ok(queued.collect())
}

/// The files written under `prefix`.
fn notices(event: &Value, bucket: &str, prefix: &str) -> Result<Vec<Notice>> {
    if event["Event"] == "s3:TestEvent" {
        return Ok(Vec::new());
    }
    let mut notices = Vec::new();
    for record in S3Event::deserialize(event).context("this message is not an S3 event")?.records {
        let (named, object) = (record.s3.bucket.name.unwrap_or_default(), record.s3.object);
        if named != bucket {
            return Err(Error::failed(format!("this event is from the bucket {named}, and landing is {bucket}")));
        }
        let key = object.key.unwrap_or_default().replace('+', " ");
        let key = percent_decode_str(&key).decode_utf8().context(format_args!("the key {key}"))?;
        let created = record.event_name.is_none_or(|name| name.contains("ObjectCreated"));
        if let Some(file) = key.strip_prefix(prefix).filter(|_| created) {
            let tag = object.e_tag.map(|tag| tag.trim_matches('"').to_owned());
            let version = object.version_id.filter(|id| !id.is_empty() && id != UNVERSIONED).or(tag);
            notices.push(Notice { file: file.to_owned(), version });
        }
    }
    Ok(notices)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(name: &str, object: &Value) -> Value {
        json!({"Records": [{
            "eventTime": "2026-03-02T10:00:00Z", "eventName": name, "userIdentity": {}, "requestParameters": {},
            "s3": {"bucket": {"name": "drop"}, "object": object},
        }]})
    }

    #[test]
    fn a_key_is_decoded_once_and_loses_the_prefix() {
        let put =
            event("ObjectCreated:Put", &json!({"key": "in/a+b%2Bc%2525%C3%A9.csv", "versionId": "7", "eTag": "x"}));
        let expected = Notice { file: "a b+c%25é.csv".into(), version: Some("7".into()) };
        assert_eq!(notices(&put, "drop", "in/"), Ok(vec![expected]));
        assert_eq!(notices(&put, "drop", "other/"), Ok(vec![]));
        assert!(notices(&put, "another", "").is_err());
    }

    #[test]
    fn without_versioning_the_tag_names_the_version() {
        let put = event("ObjectCreated:Put", &json!({"key": "a.csv", "versionId": "null", "eTag": "abc"}));
        let notice = notices(&put, "drop", "").unwrap().remove(0);
        assert!(notice.names("abc@1772445600000000") && !notice.names("abcd@1772445600000000"));
    }

    #[test]
    fn a_removal_is_passed_over() {
        assert_eq!(notices(&event("ObjectRemoved:Delete", &json!({"key": "a.csv"})), "drop", ""), Ok(vec![]));
    }
}
