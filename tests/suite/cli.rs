//! The command line, run as a user runs it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use crate::support::sample;

pub struct Shell(pub tempfile::TempDir);

impl Shell {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_remove("RUNLOG_STORE").env_remove("RUNLOG_CONFIG").env_remove("RUST_LOG");
        command.env_remove("RUNLOG_ENVIRONMENT").env_remove("RUNLOG_PERIOD_START").env_remove("RUNLOG_RUN_ID");
        command.env("RUNLOG_SPOOL", self.0.path().join("spool")).env("TZ", "Asia/Tokyo").stdin(Stdio::null());
        command
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_runlog"));
        command.args(arguments);
        command
    }

    /// Runs a line that must succeed in `sh`, with `runlog` on the path. Returns all that a terminal would show.
    #[cfg(unix)]
    pub fn typed(&self, line: &str) -> String {
        let folder = std::path::Path::new(env!("CARGO_BIN_EXE_runlog")).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        let output = self.program("sh").env("PATH", path).args(["-c", &format!("exec 2>&1; {line}")]).output().unwrap();
        let shown = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{line}: {shown}");
        shown
    }

    /// The exit code, standard output and standard error.
    pub fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        // As a shell reports it.
        #[cfg(unix)]
        let signalled = std::os::unix::process::ExitStatusExt::signal(&output.status).map(|signal| 128 + signal);
        #[cfg(not(unix))]
        let signalled = None;
        (output.status.code().or(signalled).unwrap(), text(output.stdout), text(output.stderr))
    }

    pub fn ok(&self, arguments: &[&str]) -> String {
        let (code, output, errors) = self.run(arguments);
        assert_eq!(code, 0, "{arguments:?}: {errors}");
        output
    }

    /// The rows as CSV, without the header.
    pub fn sql(&self, sql: &str) -> String {
        self.ok(&["sql", "--output", "csv", sql]).split_once('\n').unwrap().1.trim_end().to_owned()
    }
}

#[test]
fn reading_a_missing_store_fails_and_creates_nothing() {
    let shell = Shell::new();
    for command in [
        &["sql", "SELECT 1"][..],
        &["logs"],
        &["status"],
        &["verify"],
        &["maintain"],
        &["monitor"],
        &["erase", "--where", "true"],
        &["connect", "duckdb"],
    ] {
        let (code, _, errors) = shell.run(command);
        assert!(code == 1 && errors.starts_with("error: there is no runlog store at"), "{command:?}: {errors}");
    }
    assert_eq!(shell.run(&["append", "--source", "nobody"]).0, 2);
    assert_eq!(shell.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn results_come_in_each_format_and_text_stays_text() {
    let shell = Shell::new();
    shell.ok(&["emit", "x", "--at", "2026-03-01 9:30", "--message", "=1+1\u{1b}[2J", "--metric", "ratio=1.10"]);
    let sql = "SELECT occurred_at AS at, message, metrics, author FROM observability_events";
    let object =
        r#"{"at":"2026-03-01T09:30:00Z","message":"=1+1\u001b[2J","metrics":"{\"ratio\":1.10}","author":null}"#;
    assert_eq!(shell.ok(&["sql", "-o", "jsonl", sql]), format!("{object}\n"));
    assert_eq!(shell.ok(&["sql", "-o", "json", sql]), format!("[\n{object}\n]\n"));
    assert!(shell.ok(&["sql", sql]).contains(r"=1+1\u{1b}[2J") && shell.ok(&["logs"]).contains(r"=1+1\u{1b}[2J"));
    assert!(shell.ok(&["sql", "-o", "spreadsheet", sql]).contains(",'=1+1"));
    assert!(shell.ok(&["sql", "-o", "parquet", sql]).ends_with("PAR1"));
    assert_eq!(shell.ok(&["sql", "-o", "csv", &format!("{sql} WHERE false")]), "at,message,metrics,author\n");
}

#[cfg(all(target_os = "linux", target_endian = "little"))]
#[test]
fn the_command_is_position_independent() {
    const ET_DYN: [u8; 2] = [3, 0];
    let mut header = [0; 18];
    std::fs::File::open(env!("CARGO_BIN_EXE_runlog")).unwrap().read_exact(&mut header).unwrap();
    assert_eq!((&header[..4], &header[16..]), (&b"\x7fELF"[..], &ET_DYN[..]));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let shell = Shell::new();
    shell.ok(&["emit", "x"]);
    let mut child = shell
        .command(&["sql", "SELECT * FROM generate_series(1, 100000000)"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn the_demo_stays_out_of_a_real_store_and_unknown_settings_are_errors() {
    let shell = Shell::new();
    shell.ok(&["emit", "real"]);
    assert!(shell.run(&["demo"]).2.contains("already holds real history"));
    assert_eq!(shell.sql("SELECT count(*) FROM observability_events"), "1");
    std::fs::write(shell.0.path().join("runlog.toml"), "\n[maintain]\nretian = 'a secret'").unwrap();
    let errors = shell.run(&["maintain"]).2;
    assert!(errors.contains("runlog.toml: line 3: unknown field `retian`") && !errors.contains("a secret"), "{errors}");
}

#[test]
fn logs_filters_by_any_of_an_events_resources() {
    let shell = Shell::new();
    shell.ok(&["append", sample("bobsled.jsonl").to_str().unwrap(), sample("runlog.jsonl").to_str().unwrap()]);
    for (filter, lines) in [
        (&["--resource", "source/price-bucket"][..], 1),
        (&["sledhouse_table/prices"], 4),
        (&["--run", "orders-41", "--limit", "2"], 2),
        (&["--severity", "warning"], 4),
        (&["--author", "Data-Products@example.com"], 1),
        (&["--text", "BANK'S"], 1),
        (&["--since", "2026-03-02 06:00", "--until", "2026-03-02 12:00"], 2),
        (&["--destination", "finance"], 3),
    ] {
        assert_eq!(shell.ok(&[&["logs"], filter].concat()).lines().count(), lines, "{filter:?}");
    }
    let health: serde_json::Value = serde_json::from_str(&shell.ok(&["status", "--json"])).unwrap();
    assert_eq!([&health[0]["health"], &health[2]["health"]], ["failing", "healthy"]);
}

#[test]
fn logs_keeps_the_order_of_a_resources_events_within_an_instant() {
    let shell = Shell::new();
    let line = |n: usize| format!("2026-03-02T00:00:{:02}Z,log,job{},{n}\n", n / 100, n % 7);
    let events = format!("occurred_at,event_type,resource_id,message\n{}", (0..5000).map(line).collect::<String>());
    std::fs::write(shell.0.path().join("events.csv"), events).unwrap();
    for step in [&["append", "events.csv"][..], &["maintain"]] {
        shell.ok(step);
        for (limit, count) in [("0", 5000), ("150", 150)] {
            let shown = shell.ok(&["logs", "--limit", limit, "--output", "jsonl"]);
            let mut last = [None; 7];
            for event in shown.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
                let number: usize = event["message"].as_str().unwrap().parse().unwrap();
                assert!(last[number % 7].replace(number).is_none_or(|before| before + 7 == number), "{number}");
                assert!(event.get("arrival").is_none());
            }
            assert_eq!((shown.lines().count(), last.iter().flatten().min()), (count, Some(&4993)));
        }
    }
}

#[cfg(unix)]
#[test]
fn run_passes_the_job_through_and_records_it() {
    let shell = Shell::new();
    let job = |script: &str| shell.run(&["run", "--resource", "job/a", "--", "sh", "-c", script, "hidden-argument"]);
    assert_eq!(
        job("echo out; echo err >&2; echo rows=7 > $RUNLOG_METRICS; exit 3"),
        (3, "out\n".to_owned(), "err\n".to_owned())
    );
    assert_eq!(job("kill -TERM $PPID; exec sleep 60").0, 143);
    assert_eq!(job(r#"echo '{"rows": 9}' > $RUNLOG_METRICS"#).0, 0);
    assert_eq!(shell.run(&["run", "--resource", "job/a", "--", "no-such-program"]).0, 127);
    let runs = shell.sql("SELECT status, row_count, left(error_message, 10) FROM runs ORDER BY started_at");
    assert_eq!(runs, "failed,7,err\ncancelled,,\ncompleted,9,\nfailed,,cannot run");
    assert!(!shell.sql("SELECT * FROM observability_events").contains("hidden-argument"));

    shell.ok(&["pause", "job/a"]);
    assert_eq!((job("echo ran").0, job("echo ran").1), (75, String::new()));
    shell.ok(&["resume", "job/a"]);
    shell.ok(&["run", "--resource", "job/a", "--heartbeat", "100ms", "--", "sleep", "0.5"]);
    assert_eq!(shell.sql("SELECT count(*) > 0 FROM observability_events WHERE event_type = 'run.heartbeat'"), "true");
}

#[cfg(unix)]
#[test]
fn a_count_that_cannot_be_read_does_not_cost_a_run_its_outcome() {
    let shell = Shell::new();
    shell.typed("runlog run --resource job/a -- sh -c 'printf \"rows=12k\\nrows_rejected=1,200\" >$RUNLOG_METRICS'");
    assert_eq!(shell.sql("SELECT status, row_count, rejected_rows FROM runs"), "completed,,1200");
    assert_eq!(shell.sql("SELECT max(attributes ->> 'unread_rows') FROM observability_events"), "12k");
}

#[cfg(unix)]
#[test]
fn a_job_runs_without_its_store_and_its_events_follow_later() {
    let shell = Shell::new();
    let obstacle = shell.0.path().join("runlog-data");
    std::fs::write(&obstacle, "").unwrap();
    let (code, output, errors) = shell.run(&["run", "--resource", "job/first", "--", "echo", "ran"]);
    assert!(code == 0 && output == "ran\n" && errors.contains("wait for the next run"), "{errors}");
    std::fs::remove_file(obstacle).unwrap();
    shell.ok(&["run", "--resource", "job/second", "--", "true"]);
    assert_eq!(
        shell.sql("SELECT resource_id, count(*) FROM observability_events GROUP BY 1 ORDER BY 1"),
        "first,2\nsecond,2"
    );
}

#[test]
fn diagnostics_show_commits_requests_and_passes_only_when_asked() {
    let shell = Shell::new();
    assert_eq!(shell.run(&["emit", "x"]).2, "committed 1 event\n");
    let errors = shell.run(&["emit", "x", "-v", "--message", "private"]).2;
    assert!(errors.contains(r#"committed table="observability_events" version=1"#), "{errors}");
    assert!(!errors.contains("storage request") && !errors.contains("private"), "{errors}");
    assert!(shell.run(&["-vv", "sql", "SELECT 1"]).2.contains(r#"storage request method="list""#));
    let output = shell.command(&["maintain"]).env("RUST_LOG", "info").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("maintain pass"));
}

#[test]
fn diagnostics_can_be_limited_to_a_module_of_any_crate() {
    let output = Shell::new().command(&["emit", "x"]).env("RUST_LOG", "runlog::table=debug").output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains("committed table=") && !errors.contains("storage request"), "{errors}");
}

#[cfg(feature = "serve")]
#[tokio::test]
async fn the_server_logs_json_without_secrets_at_any_level() {
    let shell = Shell::new();
    let settings = "[[token]]\nname = 'admin'\nsecret_env = 'TOKEN'\ncan = ['admin']";
    std::fs::write(shell.0.path().join("runlog.toml"), settings).unwrap();
    let mut command = shell.command(&["serve", "--http", "127.0.0.1:0", "--log-format", "json"]);
    let mut server = command.env("TOKEN", "hunter2").env("RUST_LOG", "trace").stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(server.stderr.take().unwrap()).lines();
    let mut records = lines.map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
    let url = records.find_map(|record| Some(record["url"].as_str()?.to_owned())).unwrap();

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client.post(format!("{url}/v1/sql?key=hunter2")).bearer_auth("hunter2").body("SELECT 'hunter2'");
    let response = request.send().await;
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(response.unwrap().status().is_success());
    let records: Vec<_> = records.collect();
    assert!(records.iter().any(|record| record["route"] == "/v1/sql" && record["status"] == 200), "{records:?}");
    assert!(!format!("{records:?}").contains("hunter2"));
}
