//! A private certificate authority, made with `openssl`.

use std::process::Command;

use super::Scratch;

pub struct Authority(Scratch);

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

impl Default for Authority {
    fn default() -> Self {
        let authority = Self(Scratch::default());
        authority.0.write("config", "[req]\ndistinguished_name = name\n[name]\n");
        authority.openssl(&format!(
            "req -config config -x509 {NEW_KEY} -keyout ca.key -out ca.pem -days 2 -subj /CN=authority \
             -addext basicConstraints=critical,CA:TRUE"
        ));
        authority
    }
}

impl Authority {
    fn openssl(&self, arguments: &str) {
        let run = Command::new("openssl").args(arguments.split_whitespace()).current_dir(self.0.path()).output();
        let output = run.expect("openssl on PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// The path of the authority's own certificate.
    pub fn certificate(&self) -> String {
        self.file("ca.pem")
    }

    /// Issues a certificate without extensions, as `openssl x509 -req` does by default before OpenSSL 3.2.
    pub fn issue_version_1(&self) -> (String, String) {
        self.openssl(&format!("req -config config {NEW_KEY} -keyout old.key -out request -subj /CN=127.0.0.1"));
        self.openssl("x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial 1 -days 2 -out old.pem");
        (self.file("old.pem"), self.file("old.key"))
    }

    /// Issues a certificate for a name such as `IP:127.0.0.1`, and returns its path and its key's.
    pub fn issue(&self, name: &str) -> (String, String) {
        let serial = fastrand::u32(1..);
        self.0.write("extensions", format!("subjectAltName = {name}\nextendedKeyUsage = serverAuth, clientAuth\n"));
        self.openssl(&format!("req -config config {NEW_KEY} -keyout {serial}.key -out request -subj /CN=server"));
        self.openssl(&format!(
            "x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial {serial} -days 2 -extfile extensions \
             -out {serial}.pem"
        ));
        (self.file(&format!("{serial}.pem")), self.file(&format!("{serial}.key")))
    }
}
