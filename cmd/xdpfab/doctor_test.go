package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/doctor"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

var networkCaps = []uintptr{unix.CAP_NET_RAW, unix.CAP_NET_ADMIN, unix.CAP_BPF, unix.CAP_DAC_READ_SEARCH}

func shell(t *testing.T, h *testenv.Host, script string) {
	t.Helper()
	program(t, "sh", "-ec", script).in(h).exits(0)
}

// withMemlock gives a process of nobody's that limit, in KiB. The shell could
// not reach the test binary by its path.
func withMemlock(kib string) func(*process) {
	return func(p *process) {
		self, err := os.Open("/proc/self/exe")
		nettest.Check(p.t, err)
		p.t.Cleanup(func() { _ = self.Close() })
		p.Path, p.ExtraFiles = "/bin/sh", []*os.File{self}
		p.Args = append([]string{"sh", "-ec", `ulimit -l "$0"; exec /proc/self/fd/3 "$@"`, kib}, p.Args[1:]...)
		p.asNobody(networkCaps...)
	}
}

func foreignProgram(flags int) func(*testing.T, *testenv.Link) {
	return func(t *testing.T, l *testenv.Link) {
		const pass = 2
		prog, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()}})
		nettest.Check(t, err)
		defer prog.Close()
		nettest.Check(t, l.Host.Do(func() error {
			return netlink.LinkSetXdpFdWithFlags(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.Index}}, prog.FD(), flags)
		}))
	}
}

type patient struct {
	script string                              // run in the host first
	spoil  func(t *testing.T, l *testenv.Link) // and then this
	limit  func(*process)
	iface  string // default: veth0

	path, check string
	status      doctor.Status
	mendable    bool // running the fix clears the finding
}

var patients = map[string]patient{
	"healthy":         {path: "xdp", check: "driver", status: doctor.OK},
	"safe to attach":  {path: "xdp", check: "attach", status: doctor.OK},
	"no capabilities": {limit: func(p *process) { p.asNobody() }, path: "kernel", check: "capabilities", status: doctor.Fail},
	"no CAP_BPF":      {limit: func(p *process) { p.asNobody(networkCaps[:2]...) }, path: "kernel", check: "capabilities", status: doctor.Fail},
	"legacy rules":    {script: "iptables-legacy -A INPUT -p tcp", path: "kernel", check: "firewall", status: doctor.Fail},
	"usual memlock":   {limit: withMemlock("8192"), path: "xdp", check: "memlock", status: doctor.Warn},
	"tiny memlock":    {limit: withMemlock("64"), path: "kernel", check: "memlock", status: doctor.Fail},
	"down":            {script: "ip link set veth0 down", path: "kernel", check: "link", status: doctor.Fail, mendable: true},
	"bridge port":     {script: "ip link add br0 type bridge; ip link set veth0 master br0", path: "kernel", check: "driver", status: doctor.Fail},
	"lo":              {iface: "lo", path: "kernel", check: "driver", status: doctor.Fail},
	"foreign program": {spoil: foreignProgram(unix.XDP_FLAGS_DRV_MODE), path: "kernel", check: "program", status: doctor.Fail, mendable: true},
	"generic program": {spoil: foreignProgram(unix.XDP_FLAGS_SKB_MODE), path: "kernel", check: "program", status: doctor.Fail, mendable: true},
	"too few queues": {
		script: "ip link add few numrxqueues 1 numtxqueues 1 type veth peer name many numrxqueues 4 numtxqueues 4; ip link set many up; ip link set few up",
		iface:  "few", path: "kernel", check: "queues", status: doctor.Fail, mendable: true,
	},
	"rp_filter with rules": {
		script: "ip rule add fwmark 1 table 7; echo 1 >/proc/sys/net/ipv4/conf/veth0/rp_filter",
		path:   "kernel", check: "sources", status: doctor.Fail, mendable: true,
	},
}

func (c patient) start(t *testing.T, h *testenv.Host, args ...string) *process {
	t.Helper()
	p := xdpfab(t, args...)
	if c.limit != nil {
		c.limit(p)
	}
	return p.in(h)
}

// examine returns doctor's path and its finding, and holds the path to that of
// a real endpoint.
func (c patient) examine(t *testing.T, h *testenv.Host) (string, doctor.Finding) {
	t.Helper()
	iface := cmp.Or(c.iface, "veth0")
	endpoint := c.start(t, h, "cat", "-lv", "-w", "1ms", "-i", iface, ":9000").exits(exit.OK)
	path, code := "kernel", exit.Shortfall
	if strings.Contains(endpoint.stderr.String(), onXDP) {
		path, code = "xdp", exit.OK
	}
	var r doctor.Report
	nettest.Check(t, json.Unmarshal([]byte(c.start(t, h, "doctor", "--json", iface).exits(code).stdout.String()), &r))
	findings := slices.Concat(r.Host, r.Interfaces[0].Findings)
	at := slices.IndexFunc(findings, func(f doctor.Finding) bool { return f.Check == c.check })
	if r.Interfaces[0].Path != path || at < 0 {
		t.Fatalf("an endpoint got the path %s, and doctor says %+v", path, r)
	}
	c.start(t, h, "doctor", iface).exits(code).said(findings[at].Detail, findings[at].Fix)
	return path, findings[at]
}

func TestDoctorForetellsThePathAndItsFixesWork(t *testing.T) {
	for name, c := range patients {
		t.Run(name, func(t *testing.T) {
			l := nettest.Pair(t, testenv.Options{}).A
			shell(t, l.Host, c.script)
			if c.spoil != nil {
				c.spoil(t, l)
			}
			path, f := c.examine(t, l.Host)
			if path != c.path || f.Status != c.status {
				t.Fatalf("got path %s and %+v, want %s and %s", path, f, c.path, c.status)
			}
			if c.mendable {
				shell(t, l.Host, strings.TrimPrefix(f.Fix, "sudo "))
				if path, after := c.examine(t, l.Host); path != "xdp" || after.Status != doctor.OK {
					t.Fatalf("after %q: path %s and %+v", f.Fix, path, after)
				}
			}
		})
	}
}

func TestDoctorNamesTheProcessThatHasTheFastPath(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	holder := xdpfab(t, "cat", "-lv", "-i", "veth0", "198.18.0.1:4000").in(h).awaits(onXDP)
	name := fmt.Sprintf("exe (pid %d)", holder.Process.Pid)
	if text := tool(t, h, exit.OK, "doctor", "veth0").said("veth0: " + name + " has AF_XDP").stdout.String(); strings.Contains(text, "  fail  ") {
		t.Error("it found a failure")
	}
	var r doctor.Report
	nettest.Check(t, json.Unmarshal([]byte(tool(t, h, exit.OK, "doctor", "-J", "veth0").stdout.String()), &r))
	if v := r.Interfaces[0]; v.Holder != name || v.Path != "kernel" {
		t.Errorf("it says %+v", v)
	}
	tool(t, h, exit.OK, "cat", "-l", "-w", "1ms", "-i", "veth0", ":9000").said("is on the kernel path")

	// Where the process is out of sight, its port leads to it.
	hidden := xdpfab(t, "doctor", "-J", "veth0").env("--")
	hidden.Path, hidden.Args = "/usr/bin/unshare", append([]string{"unshare", "--pid", "--fork", "--mount-proc"}, hidden.Args...)
	nettest.Check(t, json.Unmarshal([]byte(hidden.in(h).exits(exit.Shortfall).stdout.String()), &r))
	findings := r.Interfaces[0].Findings
	fix := findings[slices.IndexFunc(findings, func(f doctor.Finding) bool { return f.Check == "program" })].Fix
	program(t, "sh", "-ec", strings.TrimPrefix(fix, "sudo ")).in(h).exits(0).said(fmt.Sprintf("pid=%d,", holder.Process.Pid))
}

func TestDoctorChangesNothing(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	events, stop := make(chan netlink.LinkUpdate, 64), make(chan struct{})
	defer close(stop)
	nettest.Check(t, h.Do(func() error { return netlink.LinkSubscribe(events, stop) }))
	tool(t, h, exit.OK, "doctor").said("veth0: an endpoint would get AF_XDP")
	shell(t, h, "ip link set lo mtu 2000") // ends the events
	for e := range events {
		if e.Attrs().Name == "lo" {
			return
		}
		if x := e.Attrs().Xdp; x != nil && x.Attached {
			t.Fatalf("doctor attached to %s", e.Attrs().Name)
		}
	}
	t.Fatal("the events broke off")
}
