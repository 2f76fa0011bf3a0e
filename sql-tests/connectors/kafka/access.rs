use rdkafka::types::RDKafkaRespErr as Code;

use super::super::peer::{assert_has, assert_hidden, await_rows, await_status};
use super::front::Front;
use super::{Setup, TOPIC};
use crate::harness::free_port;

const BOTH: [&str; 2] = ["STREAM s (n int)", "SINK out FROM local"];

fn setup() -> Setup {
    let mut it = Setup::new(1, 1);
    it.client.run("CREATE STREAM local (n int); INSERT INTO local VALUES (7)");
    it
}

fn assert_refused(it: &mut Setup, options: &str, reason: &str) {
    for what in BOTH {
        let refusal = it.refusal(what, options);
        assert_has(&refusal, reason);
        assert!(!refusal.contains("hunter"), "{refusal}");
    }
}

fn assert_goes_round(it: &mut Setup, options: &str) {
    BOTH.iter().for_each(|what| it.create(what, options));
    await_rows(&mut it.client, "SELECT * FROM s", &["7"]);
}

#[test]
fn a_wrong_address_topic_or_option_fails_the_create() {
    let mut it = setup();
    it.cluster.topic_error(TOPIC, Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    assert_refused(&mut it, "", "Kafka topic \"events\" does not exist");
    it.address = format!("127.0.0.1:{}", free_port());
    assert_refused(&mut it, "", "Connection refused");
    assert_refused(&mut it, ", sasl_password = 'hunter2'", "unrecognized option \"sasl_password\"");
    if !cfg!(feature = "kafka-tls") {
        assert_refused(&mut it, ", security_protocol = 'ssl'", "--features kafka-tls");
    }
}

#[test]
fn a_password_logs_in_and_never_shows() {
    let mut it = setup();
    let front = Front::before(&mut it);
    front.script().password = Some("hunter2");
    let login = ", security_protocol = 'sasl_plaintext', sasl_username = 'ann', sasl_password";
    assert_refused(&mut it, &format!("{login} = 'hunter3'"), "SASL authentication error");
    assert_goes_round(&mut it, &format!("{login} = 'hunter2'"));
    front.script().password = Some("hunter4");
    it.restart();
    ["s", "out"].iter().for_each(|name| assert_has(await_status(&mut it.client, name, "retrying"), "SASL"));
    assert_hidden(&it.server, "hunter", &["STREAM s", "SINK out"]);
    it.client.run("ALTER STREAM s SET (sasl_password = 'hunter4')");
    await_status(&mut it.client, "s", "running");
}

#[cfg(feature = "peers")]
#[test]
fn tls_checks_both_certificates() {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};

    let mut it = setup();
    let (front, files) = (Front::before(&mut it), it.server.data().join("files"));
    ["broker", "client"].iter().for_each(|name| crate::harness::make_certificate(&files, name));
    let (certificate, mut roots) =
        (|name| CertificateDer::from_pem_file(files.join(name)).unwrap(), rustls::RootCertStore::empty());
    roots.add(certificate("client-ca.crt")).unwrap();
    let provider = std::sync::Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let key = PrivateKeyDer::from_pem_file(files.join("broker.key")).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_client_cert_verifier(verifier.build().unwrap());
    front.script().tls = Some(tls.with_single_cert(vec![certificate("broker.crt")], key).unwrap().into());
    front.script().password = Some("hunter2");

    let login = ", security_protocol = 'sasl_ssl', sasl_username = 'ann', sasl_password = 'hunter2'";
    let known = format!("{login}, ssl_certificate = 'client.crt', ssl_key = 'client.key'");
    assert_refused(&mut it, &format!("{known}, ssl_ca = 'client-ca.crt'"), "certificate verify failed");
    assert_refused(&mut it, &format!("{known}, ssl_ca = '../manifest'"), "--files");
    assert_refused(&mut it, &format!("{login}, ssl_ca = 'broker-ca.crt'"), "08006");
    assert_goes_round(&mut it, &format!("{known}, ssl_ca = 'broker-ca.crt'"));
}
