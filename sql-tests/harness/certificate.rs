//! Certificates, which take OpenSSL to make.

/// Makes `name.crt` and `name.key` for 127.0.0.1, signed by the authority `name-ca.crt`.
pub fn make_certificate(directory: &std::path::Path, name: &str) {
    std::fs::create_dir_all(directory).unwrap();
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for rest in [
        format!("-subj /CN={name}-ca -keyout {name}-ca.key -out {name}-ca.crt"),
        format!(
            "-subj /CN={name} -keyout {name}.key -out {name}.crt -CA {name}-ca.crt -CAkey {name}-ca.key {extensions}"
        ),
    ] {
        let mut openssl = std::process::Command::new("openssl");
        let output = openssl.args(new.split(' ').chain(rest.split(' '))).current_dir(directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
