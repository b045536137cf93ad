// Package limit counts and paces what callers do, by any key. Its own memory is bounded, however
// many keys it meets.
package limit

import (
	"net"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

// Subnet returns the block of addresses that one party is likely to hold: a /24 or a /48.
func Subnet(addr net.Addr) string {
	tcp, _ := addr.(*net.TCPAddr)
	ip, bits := tcp.AddrPort().Addr().Unmap(), 48
	if ip.Is4() {
		bits = 24
	}
	prefix, _ := ip.Prefix(bits) // the length suits the address
	return prefix.String()
}

// A Count bounds how many of something each key holds at once. Its zero value is ready, and it is
// safe for concurrent use.
type Count struct {
	mu    sync.Mutex
	held  map[string]int
	total int
}

// Take reports whether key holds fewer than most. If so it holds one more, until release is first
// called.
func (c *Count) Take(key string, most int) (release func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[key] >= most {
		return nil, false
	} else if c.held == nil {
		c.held = map[string]int{}
	}
	c.held[key]++
	c.total++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.total--
		if c.held[key]--; c.held[key] == 0 {
			delete(c.held, key)
		}
	}), true
}

// Total returns what all keys hold.
func (c *Count) Total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

// A Rate is a token bucket for each key. It is safe for concurrent use.
type Rate struct {
	perSecond, burst int

	mu      sync.Mutex
	buckets *simplelru.LRU[string, *rate.Limiter]
}

// NewRate returns buckets that hold burst, and fill by perSecond.
func NewRate(perSecond, burst int) *Rate {
	const keys = 1 << 16                                             // one that is forgotten has been quiet for longest, and starts full
	buckets, _ := simplelru.NewLRU[string, *rate.Limiter](keys, nil) // the size is above 0
	return &Rate{perSecond: perSecond, burst: burst, buckets: buckets}
}

// Allow takes cost from the key's bucket, if that holds as much.
func (r *Rate) Allow(key string, cost int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	bucket, known := r.buckets.Get(key)
	if !known {
		bucket = rate.NewLimiter(rate.Limit(r.perSecond), r.burst)
		r.buckets.Add(key, bucket)
	}
	return bucket.AllowN(time.Now(), cost)
}
