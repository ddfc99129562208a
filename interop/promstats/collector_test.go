package promstats

import (
	"reflect"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEveryStatHasItsMetric(t *testing.T) {
	var stats dgram.Stats
	fields := reflect.ValueOf(&stats).Elem()
	for i := range fields.NumField() {
		fields.Field(i).SetUint(uint64(i))
	}
	exported := map[string]uint64{"lost": stats.Lost}
	for _, c := range counters(stats) {
		exported[strings.ReplaceAll(c.name, "_", "")] = c.value
	}
	for i := range fields.NumField() {
		name := fields.Type().Field(i).Name
		if value, ok := exported[strings.ToLower(name)]; !ok || value != uint64(i) {
			t.Errorf("Stats.%s has no metric of its name and value", name)
		}
	}
}

func TestScrapeAgreesWithTheKernels(t *testing.T) {
	p := rig.Pair(t, testenv.Options{})
	peer := rig.Echo(t, p.B.Host, rig.IPv4.Addr(p.B, 7))
	registry := prometheus.NewPedanticRegistry()
	for path, n := range map[dgram.Path]int{dgram.PathXDP: 5, dgram.PathKernel: 3} {
		e := rig.Dial(t, p.A.Host, dgram.Config{Path: path}, peer)
		rig.Check(t, registry.Register(NewCollector(e, path.String())))
		for range n {
			_, err := e.Write([]byte("ping"))
			rig.Check(t, err)
			rig.Read(t, e)
		}
		rig.Settled(t, e)
	}
	if c := rig.Counters(t, p.A.Host); c.InDatagrams != 3 || c.OutDatagrams != 3 {
		t.Errorf("our kernel counted %+v, want 3 each way", c)
	}

	const want = `
# HELP xdpfab_transmitted_total Datagrams that the driver or the kernel took without an error.
# TYPE xdpfab_transmitted_total counter
xdpfab_transmitted_total{endpoint="kernel"} 3
xdpfab_transmitted_total{endpoint="xdp"} 5
# HELP xdpfab_kernel_received_total Received datagrams that the kernel socket carried.
# TYPE xdpfab_kernel_received_total counter
xdpfab_kernel_received_total{endpoint="kernel"} 3
xdpfab_kernel_received_total{endpoint="xdp"} 0
# HELP xdpfab_fast_path 1 if the endpoint runs on AF_XDP, 0 if on the kernel.
# TYPE xdpfab_fast_path gauge
xdpfab_fast_path{endpoint="kernel"} 0
xdpfab_fast_path{endpoint="xdp"} 1
`
	rig.Check(t, testutil.GatherAndCompare(registry, strings.NewReader(want),
		"xdpfab_transmitted_total", "xdpfab_kernel_received_total", "xdpfab_fast_path"))
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

func TestScrapeAfterClose(t *testing.T) {
	p := rig.Pair(t, testenv.Options{})
	e := rig.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, rig.IPv4.Addr(p.A, 0))
	c := NewCollector(e, "dns")
	const want = `
# HELP xdpfab_info How the endpoint runs. Always 1.
# TYPE xdpfab_info gauge
xdpfab_info{endpoint="dns",interface="veth0",native="true",path="xdp",zero_copy="false"} 1
`
	rig.Check(t, testutil.CollectAndCompare(c, strings.NewReader(want), "xdpfab_info"))
	open := testutil.CollectAndCount(c)
	rig.Check(t, e.Close())
	if closed := testutil.CollectAndCount(c); closed != open {
		t.Errorf("%d metrics after Close, %d before", closed, open)
	}
}
