// Package limit has counters and rate limiters that are kept by key, such as a caller's name or subnet. Their memory
// stays bounded, however many keys they meet.
package limit

import (
	"net"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

// Subnet returns the block of addresses around addr that one party is likely to hold: a /24 for IPv4, and a /48 for
// IPv6.
func Subnet(addr net.Addr) string {
	tcp, _ := addr.(*net.TCPAddr)
	ip, bits := tcp.AddrPort().Addr().Unmap(), 48
	if ip.Is4() {
		bits = 24
	}
	prefix, _ := ip.Prefix(bits) // cannot fail, since bits suits the kind of address
	return prefix.String()
}

// A Count bounds how many units of a resource, such as open calls, each key holds at once. Its zero value is ready for
// use, and it is safe for concurrent use.
type Count struct {
	mu    sync.Mutex
	held  map[string]int
	total int
}

// Take gives a key one more unit, unless the key already holds most units. The key holds the unit until release is
// first called.
func (c *Count) Take(key string, most int) (release func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[key] >= most {
		return nil, false
	}
	if c.held == nil {
		c.held = map[string]int{}
	}
	c.held[key]++
	c.total++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.total--
		c.held[key]--
		if c.held[key] == 0 {
			delete(c.held, key)
		}
	}), true
}

// Total returns how many units all keys hold together.
func (c *Count) Total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

// A Rate limits how often each key may act, with a token bucket for each key. It is safe for concurrent use.
type Rate struct {
	perSecond, burst int

	mu      sync.Mutex
	buckets *simplelru.LRU[string, *rate.Limiter]
}

// NewRate returns a rate limiter whose token buckets each hold up to burst tokens, and gain perSecond tokens a second.
func NewRate(perSecond, burst int) *Rate {
	// Beyond this many keys, the key that has been quiet for longest is forgotten, and starts again with all tokens.
	const keys = 1 << 16
	buckets, _ := simplelru.NewLRU[string, *rate.Limiter](keys, nil) // fails only for a size below 1
	return &Rate{perSecond: perSecond, burst: burst, buckets: buckets}
}

// Allow takes cost tokens from a key's token bucket, and reports false if the bucket has too few.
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
