package raftwright

import (
	"log/slog"

	"raftwright/internal/native"
)

// Credentials are how nodes and admin clients prove themselves to each other: a shared secret, or
// certificates from your own CA. Give each as text or as a file. The zero value is none, for a
// cluster that has none. It prints and logs without its secrets.
type Credentials struct {
	// Secret is from [Keygen]. During a rotation it is two, with a comma between them: the first is
	// presented, and both are accepted.
	Secret     string
	SecretFile string

	// TLSCA is the CAs to trust, as PEM.
	TLSCA     string
	TLSCAFile string
	// TLSCert is this side's certificate and then any intermediate ones, as PEM.
	TLSCert     string
	TLSCertFile string
	// TLSKey is the certificate's private key, as PEM without a passphrase.
	TLSKey     string
	TLSKeyFile string
	// TLSName is a DNS name that every certificate must have, for a CA that also serves others.
	TLSName string
}

// Keygen returns a new secret: 256 random bits, as 64 hexadecimal digits.
func Keygen() (string, error) { return native.Keygen() }

func (c Credentials) settings() (s settings) {
	s.text("secret", c.Secret)
	s.text("secret_file", c.SecretFile)
	s.text("tls_ca", c.TLSCA)
	s.text("tls_ca_file", c.TLSCAFile)
	s.text("tls_cert", c.TLSCert)
	s.text("tls_cert_file", c.TLSCertFile)
	s.text("tls_key", c.TLSKey)
	s.text("tls_key_file", c.TLSKeyFile)
	s.text("tls_name", c.TLSName)
	return s
}

func (c Credentials) native() native.Config { return native.Config{Settings: c.settings()} }

// String lists the settings that are set, with secrets hidden.
func (c Credentials) String() string { return c.settings().String() }

// GoString is String, so that %#v shows no secret.
func (c Credentials) GoString() string { return "raftwright.Credentials" + c.String() }

// LogValue implements [slog.LogValuer].
func (c Credentials) LogValue() slog.Value { return slog.StringValue(c.String()) }
