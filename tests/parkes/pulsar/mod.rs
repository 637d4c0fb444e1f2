//! The back end for Apache Pulsar: against a real standalone, a real cluster, and stand-ins for a large one.

mod brokers;
mod changing;
mod cluster;
mod looking;
mod messages;
mod process;
mod standalone;

use self::standalone::Standalone;

/// One test, because Pulsar takes most of its time to start. Each step goes on from the state that the last one left.
#[tokio::test(flavor = "multi_thread")]
async fn the_main_job_runs_against_apache_pulsar() {
    let pulsar = Standalone::start().await;
    pulsar.create_function("widen", "numbers", "widened", &[]);
    let _load = looking::start_load(&pulsar).await;
    let _faults = looking::plant_faults(&pulsar).await;

    messages::events_count_every_message_once(&pulsar).await;
    messages::duplicates_and_redeliveries_are_events(&pulsar).await;
    messages::a_trace_goes_through_the_function(&pulsar);
    messages::a_search_covers_each_loaded_partition(&pulsar).await;
    messages::a_reader_tails_without_the_interceptor(&pulsar).await;
    changing::the_plan_refuses_what_will_not_apply(&pulsar);
    changing::compression_is_rolled_out_and_back_from_the_console(&pulsar).await;
    changing::an_interrupted_rollout_is_offered_again(&pulsar).await;
    changing::an_interrupted_rollout_is_put_back(&pulsar).await;
    changing::drift_is_shown_and_kept(&pulsar).await;
    looking::doctor_names_each_fault(&pulsar);
    looking::every_screen_leaves_the_cluster_as_it_was(&pulsar).await;
    looking::actions_reach_the_cluster(&pulsar).await;
    changing::the_plan_knows_what_python_and_go_ignore(&pulsar);
    changing::local_runs_share_a_subscription(&pulsar).await;
    changing::a_failed_gate_puts_the_function_back(&pulsar).await;
}
