//! The stored form of a function's producer: a protobuf `ProducerSpec`.

use prost::Message;

use super::{
    CompressionType, FunctionProducer, HashingScheme, Invalid, PartialSettings, Resolved, RoutingMode, Settings, Tuning,
};

mod proto {
    #![allow(clippy::enum_variant_names)]
    include!(concat!(env!("OUT_DIR"), "/parkes.producer.rs"));
}

const COMPRESSION: [(CompressionType, i32); 5] = [
    (CompressionType::Lz4, proto::CompressionType::Lz4 as i32),
    (CompressionType::None, proto::CompressionType::None as i32),
    (CompressionType::Zlib, proto::CompressionType::Zlib as i32),
    (CompressionType::Zstd, proto::CompressionType::Zstd as i32),
    (CompressionType::Snappy, proto::CompressionType::Snappy as i32),
];
const HASHING: [(HashingScheme, i32); 2] = [
    (HashingScheme::Murmur3, proto::HashingScheme::Murmur332hash as i32),
    (HashingScheme::JavaStringHash, proto::HashingScheme::JavaStringHash as i32),
];
const ROUTING: [(RoutingMode, i32); 3] = [
    (RoutingMode::CustomPartition, proto::MessageRoutingMode::CustomPartition as i32),
    (RoutingMode::SinglePartition, proto::MessageRoutingMode::SinglePartition as i32),
    (RoutingMode::RoundRobinPartition, proto::MessageRoutingMode::RoundRobinPartition as i32),
];

impl FunctionProducer {
    pub fn encode(&self) -> Vec<u8> {
        let Self { settings: Resolved { values, custom }, tuning } = self;
        proto::ProducerSpec {
            max_pending_messages: tuning.max_pending_messages,
            max_pending_messages_across_partitions: tuning.max_pending_messages_across_partitions,
            use_thread_local_producers: tuning.use_thread_local_producers,
            crypto_spec: None,
            batch_builder: tuning.batch_builder.map(|builder| builder.to_string()),
            batching_disabled: Some(values.batching_disabled),
            chunking_enabled: Some(values.chunking_enabled),
            block_if_queue_full_disabled: Some(values.block_if_queue_full_disabled),
            compression_type: number(&COMPRESSION, values.compression_type),
            hashing_scheme: number(&HASHING, values.hashing_scheme),
            message_routing_mode: number(&ROUTING, values.message_routing_mode),
            batching_max_publish_delay: Some(values.batching_max_publish_delay),
            batching_max_messages: tuning.batching_max_messages,
            batching_max_bytes: tuning.batching_max_bytes,
            custom_settings: custom.iter().map(ToString::to_string).collect(),
        }
        .encode_to_vec()
    }

    /// A setting that is unset in `bytes` takes its built-in default.
    pub fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        let spec = proto::ProducerSpec::decode(bytes).map_err(damaged)?;
        if spec.crypto_spec.is_some() {
            return Err(Invalid::Unsupported("the stored producer encrypts, which this version of Parkes cannot do"));
        }
        let values = Settings::default().with(&PartialSettings {
            batching_disabled: spec.batching_disabled,
            chunking_enabled: spec.chunking_enabled,
            block_if_queue_full_disabled: spec.block_if_queue_full_disabled,
            compression_type: named(&COMPRESSION, spec.compression_type)?,
            hashing_scheme: named(&HASHING, spec.hashing_scheme)?,
            message_routing_mode: named(&ROUTING, spec.message_routing_mode)?,
            batching_max_publish_delay: spec.batching_max_publish_delay,
        });
        values.validate()?;
        let custom = spec.custom_settings.iter().map(|key| key.parse()).collect::<Result<_, _>>()?;
        let tuning = Tuning {
            max_pending_messages: spec.max_pending_messages,
            max_pending_messages_across_partitions: spec.max_pending_messages_across_partitions,
            use_thread_local_producers: spec.use_thread_local_producers,
            batch_builder: spec.batch_builder.map(|name| name.parse()).transpose().map_err(damaged)?,
            batching_max_messages: spec.batching_max_messages,
            batching_max_bytes: spec.batching_max_bytes,
        };
        Ok(Self { settings: Resolved { values, custom }, tuning })
    }
}

fn damaged(cause: impl ToString) -> Invalid {
    Invalid::Damaged(cause.to_string())
}

fn number<T: PartialEq>(table: &[(T, i32)], value: T) -> Option<i32> {
    table.iter().find(|(candidate, _)| *candidate == value).map(|&(_, number)| number)
}

fn named<T: Copy>(table: &[(T, i32)], number: Option<i32>) -> Result<Option<T>, Invalid> {
    let Some(number) = number else { return Ok(None) };
    match table.iter().find(|&&(_, candidate)| candidate == number) {
        Some(&(value, _)) => Ok(Some(value)),
        None => Err(damaged(format_args!("unknown enum value {number}"))),
    }
}
