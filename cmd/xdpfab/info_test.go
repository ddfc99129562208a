package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestInfoNeedsNoPrivileges(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{Queues: 2}).A.Host
	table := xdpfab(t, "info").asNobody().in(h).exits(exit.OK).stdout.String()
	for _, row := range []string{
		"lo kernel only up - 1 65536 127.0.0.0/8,::1/128 -",
		"veth0 xdp none up veth 2 1500 198.18.0.0/24,2001:db8::/64",
		"veth0 kernel supported up veth 2 1500 198.18.0.0/24,2001:db8::/64 -",
	} {
		if !strings.Contains(strings.Join(strings.Fields(table), " "), row) {
			t.Errorf("no row %q", row)
		}
	}
}

func TestInfoJSONAndFilters(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	var got bytes.Buffer
	p := tool(t, h, exit.OK, "info", "-J", "--loopback", "supported", "--fabric", "198.18.0.77")
	nettest.Check(t, json.Compact(&got, []byte(p.stdout.String())))
	const want = `[{"interface":"veth0","altnames":[],"path":"kernel","loopback":"supported","up":true,"driver":"veth",` +
		`"queues":1,"mtu":1500,"fabrics":["198.18.0.0/24","2001:db8::/64"],"xdp_features":null}]`
	if got.String() != want {
		t.Errorf("got  %s\nwant %s", &got, want)
	}
	tool(t, h, exit.Shortfall, "info", "lo", "--path", "xdp", "--json").printed("[]\n")
}
