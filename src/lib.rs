//! Parkes: a terminal operations console for Apache Pulsar, with a broker and function worker inside.
