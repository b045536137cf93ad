package pki

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"
)

// ErrWrongAuthority means that the other end is no coordinator of this cluster.
var ErrWrongAuthority = errors.New("its certificate is not from this cluster's certificate authority")

// Client returns the TLS of one who trusts only the authority with this fingerprint. It
// shows own, unless that is nil.
func Client(authority Fingerprint, own *tls.Certificate) *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The usual check needs the authority's certificate beforehand. This one takes it from
		// the server, and holds it to the fingerprint.
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { return verify(s.PeerCertificates, authority) },
	}
	if own != nil {
		config.Certificates = []tls.Certificate{*own}
	}
	return config
}

// verify checks that a chain is a coordinator's certificate, and then its authority's.
func verify(chain []*x509.Certificate, authority Fingerprint) error {
	if len(chain) != 2 || sha256.Sum256(chain[1].Raw) != authority {
		return ErrWrongAuthority
	}
	roots := x509.NewCertPool()
	roots.AddCert(chain[1])
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots})
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return ErrWrongAuthority
	}
	return err
}

// Credentials are one coordinator's. They are safe for concurrent use.
type Credentials struct {
	// Authority is the cluster's fingerprint.
	Authority Fingerprint

	dir     string
	ca      []byte
	current atomic.Pointer[tls.Certificate]
}

// Load reads what Issue wrote.
func Load(dir string) (*Credentials, error) {
	text, err := os.ReadFile(filepath.Join(dir, CAFile))
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, fmt.Errorf("%s holds no certificate", filepath.Join(dir, CAFile))
	}
	c := &Credentials{Authority: sha256.Sum256(block.Bytes), dir: dir, ca: block.Bytes}
	return c, c.Reload()
}

// Reload takes up a renewed certificate. After an error the old one stays in use.
func (c *Credentials) Reload() error {
	path := filepath.Join(c.dir, CertFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(text, text)
	ca, caErr := x509.ParseCertificate(c.ca)
	if err = errors.Join(err, caErr); err == nil {
		err = verify([]*x509.Certificate{pair.Leaf, ca}, c.Authority)
	}
	if err != nil {
		return fmt.Errorf("%s: %w; assay cert renew makes a new one", path, err)
	}
	pair.Certificate = append(slices.Clip(pair.Certificate[:1]), c.ca)
	c.current.Store(&pair)
	return nil
}

// Expires returns when the certificate in use ends.
func (c *Credentials) Expires() time.Time { return c.current.Load().Leaf.NotAfter }

// AuthorityPEM returns the authority's certificate.
func (c *Credentials) AuthorityPEM() string { return string(encodeCertificate(c.ca)) }

// Server returns the TLS of the coordinator's port. It takes any client, and makes one that
// shows a certificate prove that it has the key. What that is worth is up to the caller.
func (c *Credentials) Server() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		ClientAuth:             tls.RequestClientCert,
		NextProtos:             []string{"h2"},
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	}
}

// Client returns the TLS with which this coordinator dials another.
func (c *Credentials) Client() *tls.Config {
	config := Client(c.Authority, nil)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.current.Load(), nil }
	return config
}

// CheckCoordinator says why the other end of a connection is no coordinator, or is nil.
func (c *Credentials) CheckCoordinator(s tls.ConnectionState) error {
	if len(s.PeerCertificates) == 0 {
		return errors.New("it has shown no certificate")
	}
	return verify(s.PeerCertificates, c.Authority)
}
