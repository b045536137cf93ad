package limit

import (
	"net"
	"testing"
)

func TestSubnets(t *testing.T) {
	for ip, want := range map[string]string{
		"192.0.2.77": "192.0.2.0/24", "::ffff:192.0.2.9": "192.0.2.0/24", "2001:db8:1:2::5": "2001:db8:1::/48",
	} {
		if got := Subnet(&net.TCPAddr{IP: net.ParseIP(ip), Zone: "eth0"}); got != want {
			t.Errorf("%s is in %s, want %s", ip, got, want)
		}
	}
}

func TestACountIsForgottenAtZero(t *testing.T) {
	var c Count
	release, _ := c.Take("a", 1)
	if _, ok := c.Take("a", 1); ok {
		t.Error("a key with a limit of 1 took a second unit")
	}
	release()
	release() // a second call must do nothing
	if c.Total() != 0 || len(c.held) != 0 {
		t.Errorf("after the release, the total is %d and the keys hold %v; want nothing", c.Total(), c.held)
	}
}
