//! Time and memory at ten times the rows. Each job returns whether it met its targets.

use anyhow::Result;
use tidewire_testbed::{Endpoints, create_orders};

use crate::capture::run_worker;
use crate::contender::Contender;
use crate::records::Expected;
use crate::report::{Entrant, Race, Role, judge};
use crate::track::Track;
use crate::{Job, Options, ceiling, sink};

const SIZES: [(&str, u32); 2] = [("Ten times the rows", 10), ("The usual rows", 1)];

/// Each stream is one transaction. All runs read the same log, so their connectors are made before it is written.
pub fn sources(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let mut sql = servers.mysql.connect()?;
    let connector = |database: &str, job: Job, round: u32| format!("{database}_{}_{round}", job as u8);
    let mut sizes = Vec::new();
    // The larger first, or the other's connectors would have to read past it.
    for (label, times) in SIZES {
        let database = format!("{name}_{times}");
        // Its own, or what the larger left behind would count against the other.
        let tidewire = Contender::tidewire(servers, &database)?;
        create_orders(&mut sql, &database)?;
        for round in 1..=options.runs {
            let connector = connector(&database, Job::Stream, round);
            tidewire.create_stream(&mut sql, (&connector, &database), Job::Stream)?;
            tidewire.worker.rest.pause(&connector)?;
        }
        sql.run(&format!("BEGIN; CALL fill(0, {}); COMMIT; FLUSH BINARY LOGS", options.thousands * times))?;
        sizes.push((label, database, Expected::read(&mut sql)?, tidewire));
    }
    let mut is_met = true;
    for job in [Job::Stream, Job::Snapshot] {
        let mut race = Race::new(job);
        for round in 1..=options.runs {
            for (label, database, expected, tidewire) in &sizes {
                let run =
                    run_worker(servers, tidewire, job, (&connector(database, job, round), database), expected, None)?;
                race.note(label, Role::Ours, round, run);
            }
        }
        is_met &= judge_growth(&race);
    }
    sizes.iter().try_for_each(|(_, database, ..)| sql.run(&format!("DROP DATABASE {database}")))?;
    Ok(is_met)
}

/// With half the rows. Finished upserts show how much of any slowing is the engine's own.
pub fn sink(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let (names, mut sizes) = (SIZES.map(|(_, times)| format!("{name}_sink_{times}")), Vec::new());
    for ((label, times), name) in SIZES.into_iter().zip(&names) {
        let mut track = Track::new(servers, name, &Contender::tidewire(servers, name)?, options.thousands * times / 2)?;
        let upserts = ceiling::finished_upserts(&mut track.source)?;
        sizes.push((label, track, upserts, Contender::tidewire(servers, name)?));
    }
    let [mut race, mut ceiling] = [Job::Sink; 2].map(Race::new);
    for round in 1..=options.runs {
        for (label, track, upserts, tidewire) in &mut sizes {
            let (connector, config) = (format!("{}-{round}", track.name), track.sql_sink(false));
            race.note(label, Role::Ours, round, sink::run_worker(track, &tidewire.worker, &connector, &config)?);
            ceiling.note(label, Role::Ours, round, sink::run_upserts(track, upserts, 2)?);
        }
    }
    let is_met = judge_growth(&race);
    judge(
        "Share of the rate that finished upserts keep",
        ceiling.entrants[0].rate() / ceiling.entrants[1].rate(),
        None,
    );
    Ok(is_met)
}

fn judge_growth(race: &Race) -> bool {
    race.print();
    let [many, few] = &race.entrants[..] else { unreachable!("there are two sizes") };
    let memory = |size: &Entrant| size.median(|run| run.peak_rss_megabytes);
    judge("Share of the rate that is kept", many.rate() / few.rate(), Some(0.91))
        & judge("Memory at the usual rows, as a share", memory(few) / memory(many), Some(0.8))
}
