package netns

import (
	"fmt"
	"os"
)

// RouterIP is the address of every site's router within its site.
const RouterIP = "192.168.0.1"

// PrivateIP returns the address that the host with this index has within its site.
func PrivateIP(index int) string { return fmt.Sprint("192.168.0.", 10+index) }

// ForwardedPort returns the port of a site's router that leads to sshd on the host with this index.
func ForwardedPort(index int) int { return 2200 + index }

// NewSite makes so many hosts on a private network, and makes router their gateway to its Internet, with NAT.
func NewSite(router Host, count int) (hosts []Host) {
	router.need("nft")
	router.Shell(fmt.Sprintf(`
		ip link add name lan up type bridge
		ip address add %s/24 dev lan
		echo 1 >/proc/sys/net/ipv4/ip_forward
		nft add table ip site
		nft 'add chain ip site arriving { type nat hook prerouting priority dstnat; }'
		nft 'add chain ip site leaving { type nat hook postrouting priority srcnat; oifname %s masquerade; }'`,
		RouterIP, publicInterface))
	for i := range count {
		h := New(router.t)
		router.Shell(fmt.Sprintf(`
			ip link add name port%d up master lan type veth peer name eth0 netns /proc/%d/fd/%d
			nft add rule ip site arriving iifname %s tcp dport %d dnat to %s:22`,
			i, os.Getpid(), h.namespace.Fd(), publicInterface, ForwardedPort(i), PrivateIP(i)))
		h.Shell(fmt.Sprintf("ip address add %s/24 dev eth0; ip link set dev eth0 up; ip route add default via %s %s",
			PrivateIP(i), RouterIP, withCubic))
		hosts = append(hosts, h)
	}
	return hosts
}

// WallIn makes a site's router refuse every connection that the site's hosts open to the outside.
func WallIn(router Host) {
	router.Shell("nft 'add chain ip site wall { type filter hook forward priority 0; ct status dnat accept; reject; }'")
}
