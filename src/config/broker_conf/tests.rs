use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    #[default]
    Partitioned,
    NonPartitioned,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    max_message_size: u32,
    allow_auto_topic_creation: bool,
    topic_type: Kind,
    cluster_name: String,
    names: Vec<String>,
    limit: Option<f64>,
}

fn load(text: &str) -> Result<(Settings, Vec<String>), String> {
    let read = || {
        let mut conf = BrokerConf::parse(Path::new("b.conf"), text)?;
        Ok((conf.take()?, conf.finish()?))
    };
    read().map_err(|error: Error| error.to_string())
}

#[test]
fn a_file_reads_the_same_however_it_is_typed() {
    let expected = Settings {
        max_message_size: 9,
        allow_auto_topic_creation: true,
        topic_type: Kind::NonPartitioned,
        cluster_name: "zürich".into(),
        names: vec!["a".into(), "b".into()],
        limit: None,
    };
    let clean =
        "maxMessageSize=9\nallowAutoTopicCreation=true\ntopicType=non-partitioned\nclusterName=zürich\nnames=a,b";
    let untidy = "maxMessageSize=1\r\n\r\n# note\r\n  MAXMESSAGESIZE = 9  # bytes\r\nallow_auto_topic_creation: True\r\n\
                  topicType=NON_PARTITIONED\r\nclusterName=\"zürich\"\r\nnames=a, \\\r\n  b,\r\nlimit=\r\n";
    assert_eq!(load(clean), load(untidy));
    assert_eq!(load(clean), Ok((expected, vec![])));
}

#[test]
fn a_hash_sign_within_a_word_or_quotes_is_no_comment() {
    assert_eq!(load("clusterName=a#1 # b").unwrap().0.cluster_name, "a#1");
    assert_eq!(load("clusterName=\"a #1\" # b").unwrap().0.cluster_name, "a #1");
}

#[test]
fn a_bad_value_is_named_with_its_line_and_the_fix() {
    let error = |text| load(text).unwrap_err();
    let expected = r#"b.conf: line 2: maxMessageSize is "5MB": write a whole number from 0 to 4294967295"#;
    assert_eq!(error("\nmaxMessageSize=5MB"), expected);
    assert!(error("allowAutoTopicCreation=yes").ends_with("write true or false"));
    assert!(error("topicType=sharded").ends_with("write one of partitioned, non-partitioned"));
    assert!(error("limit=NaN").ends_with("write a finite number"));
}

#[test]
fn leftover_keys_are_listed_and_near_misses_named() {
    let notes = load("numIOThreads=\nmaxMesageSize=1\nauthenticationEnabled=false\nwebServicePortTls=").unwrap().1;
    let listed = "numIOThreads, maxMesageSize, authenticationEnabled, webServicePortTls";
    let near_miss = r#"b.conf: line 2: "maxMesageSize" is not a key; did you mean maxMessageSize?"#;
    assert_eq!(notes, [near_miss, &format!("b.conf: these keys have no effect in Parkes: {listed}")]);
}

#[test]
fn a_safeguard_that_cannot_be_given_stops_the_start_even_when_misspelt() {
    for line in ["authenticationEnabled=true", "authenticatonEnabled=TRUE", "brokerServicePortTls=6651"] {
        assert!(load(line).unwrap_err().contains("which Parkes does not have"), "{line}");
    }
}
