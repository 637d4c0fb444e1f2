use super::*;

const ZSTD: &str = "compressionType=ZSTD";

#[tokio::test(start_paused = true)]
async fn the_quietest_function_with_traffic_goes_first_and_waves_follow() {
    let bench = Bench::new().await;
    for (name, per_second) in [("busy", 9000), ("idle", 0), ("middling", 3000), ("quiet", 400)] {
        bench.add(name, per_second, Fault::None).await;
    }
    bench.save("own", "compressionType=ZLIB").await.unwrap();
    let options = RolloutOptions { wave: Some(2), ..RolloutOptions::default() };
    let status = bench.roll_out(RolloutRequest { options, ..rollout_of(ZSTD) }).await;

    assert_eq!((status.state, status.revision), (RolloutState::Done, Some(6)));
    let progress: Vec<_> = status.functions.iter().map(|function| (function.wave, function.phase)).collect();
    assert_eq!(progress, [(2, Phase::Verified), (3, Phase::Applied), (2, Phase::Verified), (1, Phase::Verified)]);
    assert_eq!(*bench.world.swapped.lock(), ["quiet", "busy", "middling", "idle"]);
    assert_eq!(*bench.world.file.lock(), Settings::default().with(&set(ZSTD)));
}

#[tokio::test(start_paused = true)]
async fn each_gate_stops_a_bad_canary_and_says_why() {
    for (fault, why) in [
        (Fault::FailedSends, "sends failed"),
        (Fault::Errors, "errors in"),
        (Fault::Slow, "backlog gate: it grew"),
        (Fault::Stalled, "output stalled"),
        (Fault::Late, "latency gate"),
        (Fault::IgnoresSettings, "compression LZ4, not ZSTD"),
        (Fault::CannotSwap, "no room"),
    ] {
        let bench = Bench::new().await;
        bench.add("canary", 1000, fault).await;
        bench.add("other", 2000, Fault::None).await;
        let before = bench.everything().await;
        let status = bench.roll_out(rollout_of(ZSTD)).await;

        assert_eq!(status.state, RolloutState::RolledBack, "{fault:?}");
        assert!(status.failure.as_ref().unwrap().contains(why), "{status:?}");
        assert_eq!((bench.everything().await, *bench.world.file.lock()), (before, Settings::default()));
        assert_eq!(*bench.world.swapped.lock(), ["canary", "canary"]);
        assert_eq!(bench.manager.history(Some(1)).unwrap()[0].failure, status.failure);
        assert!(bench.manager.plan_rollback(&RollbackRequest::default()).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn thresholds_can_be_raised_and_a_predicted_delay_is_allowed() {
    let lenient = Gates { max_error_rise: 50.0, max_backlog_growth: 60.0, max_latency_factor: 200.0 };
    for (fault, changes, gates) in [
        (Fault::Errors, ZSTD, lenient),
        (Fault::Slow, ZSTD, lenient),
        (Fault::Late, ZSTD, lenient),
        (Fault::Late, "batchingMaxPublishDelay=900", Gates::default()),
    ] {
        let bench = Bench::new().await;
        bench.add("f", 1000, fault).await;
        let options = RolloutOptions { gates, ..RolloutOptions::default() };
        let status = bench.roll_out(RolloutRequest { options, ..rollout_of(changes) }).await;
        assert_eq!((status.state, status.failure), (RolloutState::Done, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_the_next_wave_and_other_changes_wait() {
    for resume in [true, false] {
        let bench = Bench::new().await;
        bench.add("a", 1000, Fault::None).await;
        bench.add("b", 2000, Fault::None).await;
        let before = bench.everything().await;
        bench.manager.start_rollout(rollout_of(ZSTD)).await.unwrap();
        bench.wait_until(|status| status.wave == 1).await;
        bench.manager.pause_rollout().unwrap();
        tokio::time::sleep(Duration::from_secs(120)).await;
        assert_eq!(*bench.world.swapped.lock(), ["a"]);

        let defaults = DefaultsRequest { set: set("compressionType=ZLIB"), ..DefaultsRequest::default() };
        for refused in [
            bench.save("b", "compressionType=ZLIB").await.err(),
            bench.manager.set_defaults(defaults).await.err(),
            bench.manager.start_rollout(rollout_of("batchingDisabled=true")).await.err(),
        ] {
            assert!(refused.unwrap().reason.contains("in progress"));
        }
        if resume { bench.manager.resume_rollout().await } else { bench.manager.abort_rollout().await }.unwrap();
        assert_eq!(bench.ended().await.state, if resume { RolloutState::Done } else { RolloutState::RolledBack });
        assert_eq!(bench.everything().await == before, !resume);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_or_invalid_plan_is_refused() {
    let bench = Bench::new().await;
    let seen = bench.manager.plan(&rollout_of(ZSTD).plan).await.unwrap().revision;
    bench.save("batches", "batchingDisabled=false").await.unwrap();
    let stale = bench.manager.start_rollout(RolloutRequest { based_on: Some(seen), ..rollout_of(ZSTD) }).await;
    assert!(stale.unwrap_err().reason.contains("stale"));
    let invalid = bench.manager.start_rollout(rollout_of("batchingDisabled=true chunkingEnabled=true")).await;
    assert!(invalid.unwrap_err().reason.contains("public/default/batches: chunkingEnabled"));
    assert_eq!(bench.kinds(), [RevisionKind::Create]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_the_file_during_a_rollout_is_not_overwritten() {
    let bench = Bench::new().await;
    bench.add("f", 1000, Fault::None).await;
    bench.manager.start_rollout(rollout_of(ZSTD)).await.unwrap();
    let edited = Settings::default().with(&set("compressionType=SNAPPY"));
    *bench.world.file.lock() = edited;
    assert_eq!(bench.ended().await.state, RolloutState::RolledBack);
    assert_eq!((bench.everything().await, *bench.world.file.lock()), ((edited, vec![Resolved::default()]), edited));
}

/// Dropping it ends every task where it stands, as `kill -9` does.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[test]
fn where_functions_outlive_parkes_an_interrupted_rollout_waits_for_the_operator() {
    for resume in [true, false] {
        let (folder, world) =
            (tempfile::tempdir().unwrap(), Arc::new(World { outlives_parkes: true, ..World::default() }));
        let open = || Bench::on_disk(world.clone(), folder.path().join("history"));
        runtime().block_on(async {
            let bench = open().await;
            bench.add("a", 0, Fault::None).await;
            bench.add("b", 0, Fault::None).await;
            bench.manager.start_rollout(rollout_of(ZSTD)).await.unwrap();
            bench.wait_until(|status| status.functions[0].phase == Phase::Watching).await;
        });
        runtime().block_on(async {
            let bench = open().await;
            assert!(bench.manager.defaults().await.unwrap().interrupted.is_some());
            assert!(bench.save("c", "").await.unwrap_err().reason.contains("was interrupted"));
            assert_eq!(*world.swapped.lock(), ["a"]);
            if resume { bench.manager.resume_rollout().await } else { bench.manager.abort_rollout().await }.unwrap();
            assert_eq!(bench.ended().await.revision, Some(3));
            let values = Settings::default().with(&set(if resume { ZSTD } else { "" }));
            assert_eq!(bench.everything().await, (values, vec![Resolved { values, ..Resolved::default() }; 2]));
        });
    }
}

#[test]
fn a_crash_at_any_moment_leaves_all_or_nothing() {
    let mut outcomes = BTreeMap::new();
    for crash_ms in (0..260).step_by(7) {
        let (folder, world) = (tempfile::tempdir().unwrap(), Arc::<World>::default());
        let open = || Bench::on_disk(world.clone(), folder.path().join("history"));
        runtime().block_on(async {
            let bench = open().await;
            for name in ["a", "b", "a-much-longer-name-swaps-later"] {
                bench.add(name, 1000, Fault::None).await;
            }
            let work = async {
                let options = RolloutOptions { watch_ms: 20, ..RolloutOptions::default() };
                bench.roll_out(RolloutRequest { options, ..rollout_of(ZSTD) }).await;
                bench.manager.rollback(RollbackRequest::default()).await.unwrap();
            };
            let _ = tokio::time::timeout(Duration::from_millis(crash_ms), work).await;
        });
        runtime().block_on(async {
            let bench = open().await;
            let last = *bench.kinds().last().unwrap();
            let values = Settings::default().with(&set(if last == RevisionKind::Rollout { ZSTD } else { "" }));
            assert_eq!(
                bench.everything().await,
                (values, vec![Resolved { values, ..Resolved::default() }; 3]),
                "{crash_ms}"
            );
            assert_eq!(*world.file.lock(), values);
            outcomes.insert(last.to_string(), crash_ms);
        });
    }
    assert_eq!(outcomes.keys().collect::<Vec<_>>(), ["create", "failed_rollout", "rollback", "rollout"]);
}
