use super::*;
use crate::defaults::Setting;

impl Bench {
    async fn set_defaults(&self, assignments: &str) -> Result<Option<Revision>> {
        self.manager.set_defaults(DefaultsRequest { set: set(assignments), ..DefaultsRequest::default() }).await
    }

    async fn undo(&self, revision: Option<u64>, functions: &[&str], on_conflict: OnConflict) -> Result<Revision> {
        let functions = functions.iter().map(ToString::to_string).collect();
        self.manager.rollback(RollbackRequest { revision, functions, on_conflict, ..RollbackRequest::default() }).await
    }

    async fn undo_latest(&self) -> Result<Revision> {
        self.undo(None, &[], OnConflict::Refuse).await
    }
}

#[tokio::test(start_paused = true)]
async fn rolling_back_again_and_again_retraces_every_state_exactly() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let bench = Bench::new().await;
        for name in ["a", "b", "c"] {
            bench.add(name, 0, Fault::None).await;
        }
        let mut states = vec![bench.everything().await];
        for _ in 0..20 {
            let setting = *random.choice(Setting::ALL).unwrap();
            let value = random.choice(setting.choices()).map_or(random.u8(1..4).to_string(), |value| value.to_string());
            let (assignment, name) = (format!("{setting}={value}"), random.choice(["a", "b", "c"]).unwrap());
            let mut rollout = rollout_of(&assignment);
            rollout.options.watch_ms = 0;
            rollout.plan.precedence = random.choice([Precedence::Inherited, Precedence::Cluster]).unwrap();
            rollout.plan.functions.extend(random.bool().then(|| name.to_owned()));
            // Some of these are refused, as invalid or as no change, and must then leave no trace.
            match random.u8(0..5) {
                0 => drop(bench.set_defaults(&assignment).await),
                1 => drop(bench.save(name, &assignment).await),
                2 if states.len() > 1 => {
                    bench.undo_latest().await.unwrap();
                    states.pop();
                    assert_eq!(Some(&bench.everything().await), states.last(), "seed {seed}");
                }
                _ if bench.manager.start_rollout(rollout).await.is_ok() => drop(bench.ended().await),
                _ => {}
            }
            states.push(bench.everything().await);
            states.dedup();
        }
        states.pop();
        while let Some(expected) = states.pop() {
            bench.undo_latest().await.unwrap();
            assert_eq!(bench.everything().await, expected, "seed {seed}");
        }
        assert!(bench.undo_latest().await.unwrap_err().reason.contains("no change"), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_change_is_a_conflict_until_the_operator_chooses() {
    for (choice, left) in [(OnConflict::Keep, "compressionType=ZLIB"), (OnConflict::Overwrite, "")] {
        let bench = Bench::new().await;
        bench.add("f", 0, Fault::None).await;
        bench.roll_out(rollout_of("compressionType=ZSTD batchingMaxPublishDelay=5")).await;
        bench.save("f", "compressionType=ZLIB hashingScheme=JavaStringHash").await.unwrap();

        let refusal = bench.undo(Some(2), &[], OnConflict::Refuse).await.unwrap_err().reason;
        assert!(refusal.contains("revision 3 set compressionType to ZLIB"), "{refusal}");
        bench.undo(Some(2), &[], choice).await.unwrap();
        let custom = set(&format!("{left} hashingScheme=JavaStringHash"));
        let expected =
            Resolved { values: Settings::default().with(&custom), custom: custom.iter().map(|it| it.0).collect() };
        assert_eq!(bench.everything().await, (Settings::default(), vec![expected]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_was_changed_and_changed_back_is_still_a_conflict() {
    let bench = Bench::new().await;
    for codec in ["ZSTD", "SNAPPY", "ZSTD"] {
        bench.set_defaults(&format!("compressionType={codec}")).await.unwrap();
    }
    assert!(bench.undo(Some(1), &[], OnConflict::Refuse).await.unwrap_err().reason.contains("revision 3"));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_can_be_partial_and_can_itself_be_undone() {
    let bench = Bench::new().await;
    bench.add("a", 0, Fault::None).await;
    bench.add("b", 0, Fault::None).await;
    let old = bench.everything().await;
    bench.roll_out(rollout_of("compressionType=ZSTD")).await;
    let new = bench.everything().await;

    bench.undo(None, &["a"], OnConflict::Refuse).await.unwrap();
    let partly = (new.0, vec![old.1[0].clone(), new.1[1].clone()]);
    assert_eq!(bench.everything().await, partly);
    let rest = bench.undo_latest().await.unwrap();
    assert_eq!((bench.everything().await, rest.undoes), (old.clone(), Some(3)));
    assert_eq!(bench.manager.history(None).unwrap()[2].undone_by, [4, 5]);
    assert!(bench.undo(Some(3), &[], OnConflict::Refuse).await.unwrap_err().reason.contains("already undone"));

    bench.undo(Some(5), &[], OnConflict::Refuse).await.unwrap();
    assert_eq!(bench.everything().await, partly);
    bench.undo_latest().await.unwrap();
    assert_eq!(bench.everything().await, old);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_into_an_invalid_combination_is_refused() {
    let bench = Bench::new().await;
    bench.set_defaults("batchingDisabled=true").await.unwrap();
    bench.set_defaults("chunkingEnabled=true").await.unwrap();
    assert!(bench.undo(Some(1), &[], OnConflict::Overwrite).await.unwrap_err().reason.contains("chunk and batch"));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_behind_is_not_taken_for_an_edit() {
    let (folder, world) = (tempfile::tempdir().unwrap(), Arc::<World>::default());
    let open = || Bench::on_disk(world.clone(), folder.path().join("history"));
    *world.file_is_read_only.lock() = true;
    open().await.set_defaults("compressionType=ZSTD").await.unwrap();

    let bench = open().await;
    let view = bench.manager.defaults().await.unwrap();
    assert_eq!(view.settings, Settings::default().with(&set("compressionType=ZSTD")));
    assert_eq!((view.file_problem.as_deref(), bench.kinds()), (Some("it is read-only"), vec![RevisionKind::Defaults]));

    world.file.lock().batching_max_publish_delay = 5;
    *world.file_is_read_only.lock() = false;
    let view = bench.manager.defaults().await.unwrap();
    let both = Settings::default().with(&set("compressionType=ZSTD batchingMaxPublishDelay=5"));
    assert_eq!((view.settings, *world.file.lock(), view.file_problem), (both, both, None));
    assert_eq!(bench.kinds(), [RevisionKind::Defaults, RevisionKind::FileEdit]);
}

#[tokio::test(start_paused = true)]
async fn an_update_that_the_worker_stored_just_before_a_crash_reaches_the_history() {
    let (folder, world) = (tempfile::tempdir().unwrap(), Arc::<World>::default());
    let open = || Bench::on_disk(world.clone(), folder.path().join("history"));
    let bench = open().await;
    bench.add("f", 0, Fault::None).await;
    let update = bench.manager.change_function("public/default/f", |_| async {
        world
            .apply("public/default/f", &Resolved { custom: [Setting::HashingScheme].into(), ..Resolved::default() })
            .await?;
        std::future::pending::<Result<()>>().await
    });
    tokio::time::timeout(Duration::from_secs(1), update).await.unwrap_err();
    drop(bench);
    assert_eq!(open().await.kinds(), [RevisionKind::Create, RevisionKind::Update]);
}
