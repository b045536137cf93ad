package dashboard

import (
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A Certificate is the dashboard's TLS certificate, from an authority that browsers trust. Another program renews the
// two files, and the Certificate reads them again from time to time.
type Certificate struct {
	CertFile, KeyFile string
	Log               *slog.Logger

	current atomic.Pointer[tls.Certificate]
	reloads *rate.Sometimes
}

// Load reads the certificate's files for the first time. It must succeed before any other method is called.
func (c *Certificate) Load() error {
	c.reloads = &rate.Sometimes{Interval: 10 * time.Second}
	return c.read()
}

func (c *Certificate) read() error {
	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err == nil {
		c.current.Store(&pair)
	}
	return err
}

// Get returns the current certificate, and serves as a tls.Config's GetCertificate. It reads the files again at most
// every 10 seconds, and keeps the old certificate if they cannot be read.
func (c *Certificate) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.reloads.Do(func() {
		if err := c.read(); err != nil {
			c.Log.Warn("the dashboard keeps its old certificate", "error", err)
		}
	})
	return c.current.Load(), nil
}

// Covers reports whether the certificate is valid for a host name. A nil Certificate covers no name.
func (c *Certificate) Covers(host string) bool {
	return c != nil && c.current.Load().Leaf.VerifyHostname(host) == nil
}
