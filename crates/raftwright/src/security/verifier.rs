//! What is asked of the other side's certificate, whichever side dialled.
//!
//! Its names are not compared with its address, since an address is never an identity.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::tls::provider;

#[derive(Debug)]
pub(super) struct Verifier {
    roots: Arc<RootCertStore>,
    /// A name that every certificate must have.
    name: Option<ServerName<'static>>,
    standard: Arc<dyn ClientCertVerifier>,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    pub fn new(roots: RootCertStore, name: Option<ServerName<'static>>) -> Result<Self, Error> {
        let (roots, provider) = (Arc::new(roots), provider());
        let standard = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let standard = standard.build().map_err(|why| Error::General(why.to_string()))?;
        Ok(Self { roots, name, standard, provider })
    }

    /// Checks the certificate of one who is dialled.
    pub fn check_server(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let known = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, known)?;
        self.check_name(certificate)
    }

    fn check_name(&self, certificate: &CertificateDer<'_>) -> Result<(), Error> {
        let Some(name) = &self.name else { return Ok(()) };
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
    }
}

/// The part that the two traits have in common: the proof that the peer has its certificate's key.
macro_rules! standard_signatures {
    () => {
        standard_signatures!(verify_tls12_signature);
        standard_signatures!(verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.standard.supported_verify_schemes()
        }
    };
    ($method:ident) => {
        fn $method(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.standard.$method(message, certificate, signature)
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_server(certificate, intermediates, now).map(|()| ServerCertVerified::assertion())
    }

    standard_signatures!();
}

impl ClientCertVerifier for Verifier {
    /// A stranger is not told whom the node trusts.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.standard.verify_client_cert(certificate, intermediates, now)?;
        self.check_name(certificate).map(|()| verified)
    }

    standard_signatures!();
}

/// What is wrong with a certificate, and the cure. It completes "a certificate that".
pub(super) fn explain(error: &CertificateError) -> String {
    use CertificateError::*;
    let date = |time: &UnixTime| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
    };
    let cause = match error {
        Other(other) => other.0.downcast_ref::<webpki::Error>(),
        _ => None,
    };
    match (error, cause) {
        (UnknownIssuer | BadSignature, _) => "does not lead to a CA in tls_ca; have it issued by \
            one, and put any intermediate certificates after it in tls_cert"
            .into(),
        (ExpiredContext { time, not_after }, _) => format!(
            "expired at {}, and this machine's clock says {}; renew it",
            date(not_after),
            date(time)
        ),
        (NotValidYetContext { time, not_before }, _) => format!(
            "is not valid before {}, and this machine's clock says {}; check the clock",
            date(not_before),
            date(time)
        ),
        (InvalidPurpose | InvalidPurposeContext { .. }, _) => "lacks an extended key usage; a \
            node's needs serverAuth and clientAuth, and an admin client's needs clientAuth"
            .into(),
        (NotValidForName | NotValidForNameContext { .. }, _) => {
            "lacks the name in tls_name; have it issued with that as a subject alternative name"
                .into()
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "is a CA's own; use one that the CA has issued, with basicConstraints CA:FALSE".into()
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "is not X.509 version 3; have it issued with an extension, such as extendedKeyUsage"
                .into()
        }
        _ => format!("cannot be used ({error}); have a new one issued"),
    }
}
