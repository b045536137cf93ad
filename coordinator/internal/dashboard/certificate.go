package dashboard

import (
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A Certificate is one that browsers trust, in two files that something else renews.
type Certificate struct {
	CertFile, KeyFile string
	Log               *slog.Logger

	current atomic.Pointer[tls.Certificate]
	looks   *rate.Sometimes
}

// Load must succeed before any other use.
func (c *Certificate) Load() error {
	c.looks = &rate.Sometimes{Interval: 10 * time.Second}
	return c.read()
}

func (c *Certificate) read() error {
	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err == nil {
		c.current.Store(&pair)
	}
	return err
}

// Get is a tls.Config's GetCertificate.
func (c *Certificate) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.looks.Do(func() {
		if err := c.read(); err != nil {
			c.Log.Warn("the dashboard keeps its old certificate", "error", err)
		}
	})
	return c.current.Load(), nil
}

// Covers reports whether it is for a name. A nil one is for none.
func (c *Certificate) Covers(host string) bool {
	return c != nil && c.current.Load().Leaf.VerifyHostname(host) == nil
}
