//! The key-value store.

use std::time::Duration;

use raftwright::{
    Error,
    kv::{Acquire, Event, Scan, Store, Watch, Write},
    testing::Cluster,
};

use crate::rig::PATIENCE;

fn three() -> Result<Cluster<Store>, Error> {
    Cluster::start_with(3, Store::new, |config| config.request_timeout(PATIENCE))
}

/// The value after the next change, which is a put or an expiry.
fn next_change(watch: &mut Watch) -> Result<Option<Vec<u8>>, Error> {
    loop {
        match watch.next_timeout(PATIENCE)?.expect("gave up waiting for a change") {
            Event::Put(entry) => return Ok(Some(entry.value)),
            Event::Expired { .. } => return Ok(None),
            event => {
                assert!(matches!(event, Event::Present(_) | Event::Synced { .. }), "{event:?}")
            }
        }
    }
}

pub fn kv_writes() -> Result<String, Error> {
    let cluster = three()?;
    let kv = cluster.node(0).kv();
    kv.put("k", "a").wait()?;
    kv.append("k", "b").wait()?;
    Ok(results!(
        kv.get("k").wait(),
        kv.compare_and_set("k", "a", "c").wait(),
        kv.compare_and_set("k", "ab", "c").wait(),
        kv.create("k", "d").wait(),
        kv.create("j", "d").wait(),
        kv.delete("k").wait().and_then(|_| kv.get("k").wait())
    ))
}

pub fn kv_revisions() -> Result<String, Error> {
    let cluster = three()?;
    let kv = cluster.node(0).kv();
    let (first, second) = (kv.put("k", "a").wait()?, kv.put("k", "b").wait()?);
    let put_if = |revision| kv.write(Write::put("k", "c").if_revision(revision)).wait();
    Ok(results!(second > first, put_if(first)?.is_done(), put_if(second)?.is_done()))
}

pub fn kv_conflicting_conditions() -> Result<String, Error> {
    let cluster = three()?;
    let kv = cluster.node(0).kv();
    let revision = kv.put("k", "v").wait()?;
    let is_done = |write| kv.write(write).wait().map(|written| written.is_done());
    let conflict = is_done(Write::put("k", "w").if_absent().if_revision(revision));
    assert_eq!(is_done(Write::put("k", "w").if_revision(revision).if_absent()), conflict);
    let agreed = is_done(Write::put("j", "w").if_absent().if_revision(0));
    Ok(results!(conflict, agreed, kv.get("k").wait()))
}

pub fn kv_touch() -> Result<String, Error> {
    let cluster = three()?;
    let kv = cluster.node(0).kv();
    let is_done = |write| kv.write(write).wait().map(|written| written.is_done());
    let absent = is_done(Write::touch("k"));
    kv.write(Write::put("k", "v").ttl(Duration::from_secs(3600))).wait()?;
    let kept = results!(is_done(Write::touch("k")), kv.get("k").wait());
    let mut watch = kv.watch("k").wait()?;
    kv.write(Write::touch("k").ttl(Duration::from_millis(200))).wait()?;
    Ok(results!(absent, kept, next_change(&mut watch), next_change(&mut watch)))
}

pub fn kv_prefixes() -> Result<String, Error> {
    let cluster = three()?;
    let kv = cluster.node(0).kv();
    ["a/1", "a/2", "b/1"].iter().try_for_each(|key| kv.put(key, "v").wait().map(drop))?;
    let keys = |prefix| {
        let entries = kv.scan(Scan::prefix(prefix)).wait()?.entries;
        Ok(entries.into_iter().map(|entry| entry.key).collect::<Vec<_>>().join(&b','))
    };
    Ok(results!(keys("a/"), kv.delete_prefix("a/").wait(), keys("")))
}

pub fn kv_watch_and_time_to_live() -> Result<String, Error> {
    let cluster = three()?;
    let kv = cluster.node(0).kv();
    let mut watch = kv.watch("k").wait()?;
    kv.write(Write::put("k", "v").ttl(Duration::from_millis(200))).wait()?;
    Ok(results!(next_change(&mut watch), next_change(&mut watch), kv.get("k").wait()))
}

pub fn kv_lock() -> Result<String, Error> {
    let cluster = three()?;
    let (n1, n2) = (cluster.node(0).kv(), cluster.node(1).kv());
    let wanted = || Acquire::new("lock", 10 * PATIENCE);
    let Some(first) = n1.acquire(wanted()).wait()? else { return Ok(results!(false)) };
    let while_held = results!(
        n2.acquire(wanted()).wait()?.is_some(),
        n1.renew(&first, PATIENCE).wait(),
        n1.release(&first).wait()
    );
    let second = n2.acquire(wanted()).wait()?;
    let is_higher = second.as_ref().map(|second| second.fence() > first.fence());
    Ok(results!(true, while_held, second.is_some(), is_higher, n1.renew(&first, PATIENCE).wait()))
}
