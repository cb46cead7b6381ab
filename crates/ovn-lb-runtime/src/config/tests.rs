use std::fs;
use std::time::Duration;

use clap::Parser;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::args::Source;
use super::service::{Access, Credentials, Domain, Login, Named, Scope};
use super::*;

const AUTH: &str = "[service_auth]\nauth_type = password\nauth_url = http://keystone/identity\nusername = octavia\n\
    password = hunter2\nproject_name = service\ndefault_domain_id = default\nregion_name = One\n\
    valid_interfaces = internal, public\ncafile = /ca.pem\n";

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Check,
}

fn args(line: &str) -> ConfigArgs {
    Cli::try_parse_from(["program"].into_iter().chain(line.split_whitespace())).unwrap().config
}

fn login(service: &Result<ServiceConfig, ConfigError>) -> &Login {
    let Access::Keystone(login) = &service.as_ref().unwrap().access else { panic!("no login") };
    login
}

/// The interface and the region.
fn place(login: &Login) -> [Option<&str>; 2] {
    [&login.preference.interface, &login.preference.region].map(|choice| Some(choice.as_ref()?.value.as_str()))
}

#[test]
fn defaults() {
    let config = Config::from_text("").unwrap();
    assert_eq!(config.sockets.agent, Path::new("/var/run/octavia/ovn-agent.sock"));
    assert_eq!(config.agent.maintenance_interval, Duration::from_secs(600));
    assert_eq!(config.agent.metrics_address, None);
    assert!(config.enabled_providers.is_empty() && config.warnings.is_empty());
    assert_eq!(config.octavia.unwrap_err().to_string(), "[service_auth]: auth_type is not set");
    let client = config.southbound.client_config();
    assert_eq!((client.probe_interval, client.timeout.as_secs()), (Some(Duration::from_secs(60)), 180));
    assert_eq!(client.max_frame, 1 << 30);
}

#[test]
fn options_are_read_however_the_file_was_saved() {
    let text = "[OVN]\nmetrics_host = ::1\nmetrics_port = 9100\nallow_round_robin = True\novsdb_probe_interval = 5\n\
        ovn_nb_connection = ssl:a:1,\n  ssl:[::1]:2,\novn_nb_private_key = k\novn_nb_certificate = c\n\
        ovn_nb_ca_cert = $dir/ca\n[DEFAULT]\ndir = /pki\n[driver_agent]\nenabled_provider_agents = x, ovn\n\
        [api_settings]\nenabled_provider_drivers = amphora:The first, ovn:OVN\n";
    let plain = Config::from_text(text).unwrap();
    assert_eq!(plain.agent.metrics_address, "[::1]:9100".parse().ok());
    assert!(plain.agent.settings.allow_round_robin && plain.enabled_providers == [ovn_lb_core::octavia::Provider::Ovn]);
    let client = plain.northbound.client_config();
    assert_eq!(client.probe_interval, Some(Duration::from_secs(1)));
    assert!(format!("{client:?}").contains("/pki/ca"));
    for variant in [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.replace('\n', " \t\n"),
        text.replace(" = ", "\t:\t"),
    ] {
        assert_eq!(format!("{:?}", Config::from_text(variant).unwrap()), format!("{plain:?}"));
    }
}

#[test]
fn errors_name_the_place_and_the_cause() {
    for (text, expected) in [
        (&b"debug = true"[..], "octavia.conf:1: an option stands before"),
        (b"[ovn] # c", "octavia.conf:1: a section header"),
        (b"[ovn]\n\n  a = b", "octavia.conf:3: an indented line"),
        (b"[ovn]\n# caf\xe9", "octavia.conf:2: the line is not valid UTF-8"),
        (b"\xff\xfe[\0", "UTF-16"),
        (b"[DEFAULT]\ndebug = true # c", "conf:2: [DEFAULT] debug: expected true or false; a comment"),
        (b"[ovn]\nmetrics_port = 70000", "from 1 to 65535"),
        (b"[ovn]\novn_nb_connection = tcp:a:1\n  ovn_sb_connection = tcp:a:2", "that line is indented"),
        (b"[ovn]\novn_sb_connection = udp:a:1", "octavia.conf:2: [ovn] ovn_sb_connection"),
        (b"[ovn]\novn_sb_connection =", "octavia.conf:2: [ovn] ovn_sb_connection"),
        (b"[DEFAULT]\nlog_dir = $nowhere", "$nowhere refers to an option that is not set"),
        (b"[DEFAULT]\nlog_dir = $a\na = $log_dir", "refer to each other"),
    ] {
        let error = Config::from_text(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_faulty_login_is_explained_without_its_secret() {
    for (extra, expected) in [
        (
            "auth_type = v3oidcpassword",
            "octavia.conf:11: [service_auth] auth_type: \"v3oidcpassword\" is not supported",
        ),
        ("system_scope = all", "ambiguous"),
        ("password = a$hunter2", "write $$"),
        ("password = hunter2\n  timeout = 1", "indented"),
        ("auth_url = http://u:hunter2@keystone", "without credentials"),
        ("default_domain_id =", "user_domain_name"),
        ("timeout = inf", "seconds"),
    ] {
        let config = Config::from_text(format!("{AUTH}{extra}")).unwrap();
        assert!(!format!("{config:?}").contains("hunter2"));
        let error = config.octavia.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(!format!("{:?}", Config::from_text(AUTH)).contains("hunter2"));
    assert!(!format!("{:?}", Config::from_text(format!("{AUTH}hunter2"))).contains("hunter2"));
}

#[test]
fn lines_that_oslo_passes_over_draw_a_warning() {
    for (text, expected) in [
        ("[default]\ndebug = true", "must be written [DEFAULT]"),
        ("[ ovn ]\nmetrics_port = 1", "must be written [ovn]"),
        ("[ovn]\nOVN-NB-Connection = tcp:a:1", "must be written ovn_nb_connection"),
        ("[ovn]\nother = 1\n  metrics_port = 1", "metrics_port is ignored"),
        ("[neutron]\nregion_name = One # c", "comment"),
        ("[DEFAULT]\nlog_config_append = x", "log_config_append: ignored"),
        ("[DEFAULT]\nuse_syslog = true\nsyslog_log_facility = x", "no such facility"),
    ] {
        let warnings = Config::from_text(text).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{warnings:?}");
    }
}

#[test]
fn neutron_inherits_its_login_only_while_it_lacks_a_required_option() {
    let config = Config::from_text(format!("{AUTH}[neutron]\ntenant_name = own")).unwrap();
    let inherited = login(&config.neutron);
    assert_eq!(place(inherited), [Some("internal"), Some("One")]);
    let own = Scope::Project(Named::Name("own".into(), Domain::Id("default".into())));
    assert!(matches!(&inherited.credentials, Credentials::Password { scope, .. } if *scope == own));

    let config = Config::from_text(format!("{AUTH}[neutron]\nauth_url = http://k\nuser_id = u\npassword = p")).unwrap();
    assert!(matches!(&login(&config.neutron).credentials, Credentials::Password { scope: Scope::Default, .. }));
    assert!(config.neutron.unwrap().tls.cafile.is_none());
}

#[test]
fn interface_and_region_come_from_the_nearest_section_that_names_them() {
    let own = "auth_type = password\nauth_url = http://k\nuser_id = u\npassword = p";
    let last = "interface = admin\nregion_name = K";
    for (service_auth, neutron, authtoken, for_octavia, for_neutron) in [
        ("", "", "", [None, None], [None, None]),
        ("", "", last, [Some("admin"), Some("K")], [Some("admin"), Some("K")]),
        ("", "endpoint_type = internalURL", last, [Some("internal"), Some("K")], [Some("internal"), Some("K")]),
        ("valid_interfaces = a", "region_name = N", last, [Some("a"), Some("N")], [Some("a"), Some("N")]),
        (
            "region_name = S",
            "region_name = N\nvalid_interfaces = b",
            "",
            [Some("b"), Some("S")],
            [Some("b"), Some("N")],
        ),
    ] {
        let text = format!(
            "[service_auth]\n{own}\n{service_auth}\n[neutron]\n{own}\n{neutron}\n[keystone_authtoken]\n{authtoken}"
        );
        let config = Config::from_text(&text).unwrap();
        assert_eq!(
            [place(login(&config.octavia)), place(login(&config.neutron))],
            [for_octavia, for_neutron],
            "{text}"
        );
    }
}

#[test]
fn deprecated_neutron_options_beat_inherited_ones() {
    let old = "[neutron]\nendpoint = http://n\nendpoint_type = adminURL\nca_certificates_file = /old.pem";
    let config = Config::from_text(format!("{AUTH}endpoint_override = http://x\n{old}")).unwrap();
    assert_eq!(login(&config.neutron).endpoint.as_ref().unwrap().as_str(), "http://n/");
    assert_eq!(place(login(&config.neutron))[0], Some("admin"));
    assert_eq!(login(&config.octavia).endpoint, None);
    assert_eq!(config.neutron.unwrap().tls.cafile.unwrap().path, Path::new("/old.pem"));
}

#[test]
fn auth_section_moves_the_credentials_only() {
    let text = "[service_auth]\nauth_section = Other\nregion_name = One\n[other]\nregion_name = Two\n\
        auth_plugin = v3applicationcredential\nauth_url = http://k\napplication_credential_id = i\n\
        application_credential_secret = s";
    let config = Config::from_text(text).unwrap();
    for login in [login(&config.octavia), login(&config.neutron)] {
        assert!(matches!(login.credentials, Credentials::ApplicationId { .. }));
        assert_eq!(place(login)[1], Some("One"));
    }
}

#[test]
fn sources_keep_their_order_around_a_subcommand() {
    let expected =
        [Source::Dir("a".into()), Source::File("b".into()), Source::File("c".into()), Source::Dir("d".into())];
    for place in 0..=4 {
        let mut words = vec!["--config-dir a", "--config-file b", "--config-file=c", "--config-dir d"];
        assert_eq!(args(&words.join(" ")).sources.0, expected);
        words.insert(place, "check");
        assert_eq!(args(&words.join(" ")).sources.0, expected);
    }
    args(
        "-d -d --logfile x --nouse-syslog --use-journal --log-date-format %s --syslog-log-facility x check --use-json",
    );
}

#[test]
fn command_line_beats_environment_beats_later_files() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("d")).unwrap();
    for (name, text) in [
        ("a", "log_file = a\nlog_dir = a\ndebug = true"),
        ("d/2.conf", "logfile = 2"),
        ("d/1.conf", "log_file = 1"),
        ("d/3.conf.bak", "broken"),
        ("d/.4.conf", "broken"),
    ] {
        fs::write(home.path().join(name), format!("[DEFAULT]\n{text}")).unwrap();
    }
    let env = [("HOME", home.path().to_str().unwrap()), ("OS_DEFAULT__LOG_DIR", "e$$"), ("OS_DEFAULT__DEBUG", "on")];
    let env = Environment::from_iter(env.map(|(name, value)| (name.into(), value.into())));
    let load = |line| Config::load_with(&args(&format!("--no-default-config {line}")), "program", env.clone());
    let Config { log, files, .. } = load("--config-file ~/a --config-dir ~/d --nodebug").unwrap();
    assert_eq!((log.file, log.dir, log.debug, files.len()), (Some("2".into()), Some("e$".into()), false, 3));
    assert!(load("--config-dir ~/none").unwrap_err().to_string().contains("cannot read the configuration directory"));
    fs::write(home.path().join("big"), vec![b'\n'; 5 << 20]).unwrap();
    assert!(load("--config-file ~/big").unwrap_err().to_string().contains("larger than 4 MiB"));
}

#[test]
fn each_flag_turns_off_only_its_own_defaults() {
    let root = tempfile::tempdir().unwrap();
    let at = |name| root.path().join(name);
    for name in ["1/prog.conf", "2/prog.conf", "2/octavia.conf", "2/octavia.conf.d"] {
        fs::create_dir_all(at(name)).unwrap();
    }
    let all =
        [Source::File(at("2/octavia.conf")), Source::File(at("1/prog.conf")), Source::Dir(at("2/octavia.conf.d"))];
    let found = |named: &[Source]| files::defaults(named, "prog", &[at("1"), at("2")]);
    assert_eq!(found(&[]), all);
    assert_eq!(found(&[Source::File("x".into())]), all[2..]);
    assert_eq!(found(&[Source::Dir("x".into())]), all[..2]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_text_panics(text in "(\\[(ovn|DEFAULT|neutron)\\]\n((log_dir|timeout|metrics_port|auth_url|a)[=:][$a{}.'\"é\\\\ _0-9]{0,9}\n|\\PC{0,3}\n){0,4}){0,4}") {
        let _ = Config::from_text(text);
    }

    #[test]
    fn any_password_can_be_written(password in "\\PC{1,20}".prop_filter("no way to write it", |p| !p.contains("\\$"))) {
        let config = Config::from_text(format!("{AUTH}password = '{}'", password.replace('$', "$$"))).unwrap();
        let Credentials::Password { password: read, .. } = &login(&config.octavia).credentials else { panic!() };
        prop_assert_eq!(read.expose(), &password);
    }
}
