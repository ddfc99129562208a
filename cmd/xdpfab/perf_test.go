package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

func perfArgs(line string) []string { return strings.Fields("perf " + line) }

// perfSummary decodes what an ended process printed, and requires n results.
func perfSummary(p *process, n int) (s perf.Summary) {
	p.t.Helper()
	nettest.Check(p.t, json.Unmarshal([]byte(p.stdout.String()), &s))
	if len(s.Results) != n {
		p.t.Fatalf("%d results, want %d", len(s.Results), n)
	}
	return s
}

// perfLocal runs perf in a host that has no interface for it to use.
func perfLocal(t *testing.T, n int, line string) []perf.Result {
	t.Helper()
	return perfSummary(tool(t, nettest.Host(t), exit.OK, perfArgs("--json "+line)...), n).Results
}

// perfSound requires counts that add up. It allows the loss of a starved machine.
func perfSound(t *testing.T, r perf.Result) {
	t.Helper()
	if r.Received == 0 || r.Received+r.Lost != r.Sent || r.Loss > 0.5 {
		t.Errorf("%s of %s: sent %d, received %d, lost %d", r.Test, r.Transport, r.Sent, r.Received, r.Lost)
	}
	if r.Throughput != nil && (r.PPS <= 0 || r.SendCPU <= 0 || r.RecvCPU <= 0 || r.Duplicates > 0) {
		t.Errorf("rate of %s: %+v", r.Transport, *r.Throughput)
	}
	if r.RoundTrip != nil && (r.P50 <= 0 || !slices.IsSorted([]float64{r.P50, r.P90, r.P99, r.P999, r.Max})) {
		t.Errorf("round trip of %s: %+v", r.Transport, *r.RoundTrip)
	}
}

func TestPerfRunsEveryTransport(t *testing.T) {
	for _, r := range perfLocal(t, 2*len(transport.Names()), "--transport all --rounds 1 --duration 100ms") {
		perfSound(t, r)
		onRings := slices.Contains([]string{"xdp", "xdp-poll", "auto", "raw", "framed", "packed"}, r.Transport)
		chooses := r.Transport == "auto" && r.Throughput != nil // GSO runs take it off the rings again
		if strings.Contains(r.Mode, "AF_XDP native") != onRings && !chooses {
			t.Errorf("%s ran as %q", r.Transport, r.Mode)
		}
		if r.Throughput == nil || chooses {
			continue
		}
		bulk := slices.Contains([]string{"gso", "kernel", "packed", "packed-kernel"}, r.Transport)
		if perPacket := r.PPS / r.LinkPPS; (perPacket > 2) != bulk {
			t.Errorf("%s had %.1f messages in a packet", r.Transport, perPacket)
		}
	}
}

func TestPerfShapesItsLink(t *testing.T) {
	for link, flags := range map[string]string{
		"tuned": "--tuned", "segmented": "--segmented", "tuned+segmented": "--tuned --segmented", "default": "--flows 3 --queues 2",
	} {
		t.Run(link, func(t *testing.T) {
			for _, r := range perfLocal(t, 2, "--test rate --transport xdp,gso --size 1KiB --rounds 1 --duration 100ms "+flags) {
				perfSound(t, r)
				whole := r.Transport == "gso" && !strings.Contains(link, "segmented")
				if perPacket := r.PPS / r.LinkPPS; r.Link != link || r.Size != 1024 || (perPacket > 2) != whole {
					t.Errorf("%s: link %s, size %d, %.1f messages in a packet", r.Transport, r.Link, r.Size, perPacket)
				}
			}
		})
	}
}

func TestPerfKeepsToItsRate(t *testing.T) {
	// 512 kbit/s of 64 bytes are 1000 messages a second.
	for _, r := range perfLocal(t, 2, "--test rate,latency --transport udp --rate 512kbit/s --rounds 2 --duration 0.2") {
		if perfSound(t, r); r.Sent > 400 || r.Pace != 1000 || len(r.Rounds) != 2 {
			t.Errorf("%s: sent %d at a pace of %g in %d rounds", r.Test, r.Sent, r.Pace, len(r.Rounds))
		}
	}
}

func TestPerfJSONNames(t *testing.T) {
	p := tool(t, nettest.Host(t), exit.OK, perfArgs("--json --transport udp --rounds 1 --duration 50ms")...)
	var got struct {
		Results []map[string]json.RawMessage `json:"results"`
	}
	nettest.Check(t, json.Unmarshal([]byte(p.stdout.String()), &got))
	const common = "test transport mode link size batch flows seconds sent received lost loss rounds "
	for i, names := range []string{
		common + "pps link_pps bps reordered duplicates send_cpu_ns recv_cpu_ns rounds_recv_cpu_ns jitter_us",
		common + "p50_us p90_us p99_us p999_us max_us rounds_p99_us",
	} {
		delete(got.Results[i], "intervals") // there only if the machine stalled for a second
		have, want := slices.Sorted(maps.Keys(got.Results[i])), slices.Sorted(strings.FieldsSeq(names))
		if !slices.Equal(have, want) {
			t.Errorf("result %d has %q, want %q", i, have, want)
		}
	}
}

func TestPerfPrintsRatiosAndModes(t *testing.T) {
	p := tool(t, nettest.Host(t), exit.OK, perfArgs("--rounds 1 --duration 50ms")...)
	p.said("Rate, 64 B", "Round trip", "Speed of xdp:", "Speed of xdp-poll:", "× udp", "× mmsg", "AF_XDP native, copy")
	if p.stderr.String() != "" {
		t.Errorf("progress without a terminal: %q", &p.stderr)
	}
}

// perfChildren returns the processes that p has started.
func perfChildren(p *process) (pids []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", p.Process.Pid)) {
			pids = append(pids, filepath.Base(filepath.Dir(file)))
		}
	}
	return pids
}

func TestPerfEndsEarly(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			p := xdpfab(t, perfArgs("--transport xdp --rate 1k --duration 1m")...)
			p.SysProcAttr.Setpgid = true
			children := perfChildren(p.in(nettest.Host(t)).awaits("messages/s"))
			if len(children) != 2 {
				t.Fatalf("its processes are %v, want two", children)
			}
			// As a terminal does: to the whole group.
			nettest.Check(t, syscall.Kill(-p.Process.Pid, signal))
			if signal == syscall.SIGINT {
				p.exits(exit.OK).said("Interrupted", "Rate, 64 B", "AF_XDP native")
			}
			for _, pid := range children {
				nettest.Until(t, "a process to leave its namespace", func() bool {
					_, err := os.Readlink("/proc/" + pid + "/ns/net")
					return err != nil
				})
			}
		})
	}
}

func perfOneLine(p *process, text string) {
	p.t.Helper()
	if p.said(text).printed(""); strings.Count(p.stderr.String(), "\n") != 1 {
		p.t.Errorf("%q said %q, want one line", p.Args, &p.stderr)
	}
}

func TestPerfCompletesNames(t *testing.T) {
	h := nettest.Host(t)
	tool(t, h, exit.OK, "__complete", "perf", "--transport", "").said("udp-spin", "NoFileComp")
	tool(t, h, exit.OK, "__complete", "perf", "--test", "").said("latency")
}

func TestPerfRefusesNonsense(t *testing.T) {
	h := nettest.Host(t)
	for line, text := range map[string]string{
		"--size 0": "use 8 to", "--size -1": "no size", "--size 1.5": "no size", "--size 2k": "at most 1472", "--size=": "nothing to measure",
		"--batch 0": "use 1 to", "--batch 5000": "use 1 to", "--rounds 0": "use 1 to", "--flows 0": "use 1 to", "--queues 0": "use 1 to",
		"--duration 0": "use 10ms", "--duration -1s": "use 10ms", "--duration soon": "no duration",
		"--rate fast": "no rate", "--rate 0.001": "use 1 to", "--transport tcp": "use xdp,", "--test idle": "use rate or latency",
		"--test latency --flows 2": "one flow", "--transport raw --flows 2": "leave out", "198.18.0.2": "--connect",
		"--listen :1 --connect 198.18.0.2": "takes no --connect", "--connect 198.18.0.2 --tuned": "own veth", "--connect=": "empty",
		"--size 200-100": "smaller size first", "--size 0-64": "use 8 to", "--size 4-64": "use 8 to", "--size 64-": "no size", "--size 64-99 --transport gso": "one size",
		"--rate 10mbps": "bits or bytes", "-R": "give --connect", "-p 7": "two hosts", "-c 5301": "only a port", "-s -R": "takes no --reverse",
		"-c 198.18.0.2 -R --test latency": "no direction", "--receiver packed": "both ends must be framed",
	} {
		perfOneLine(tool(t, h, exit.Usage, perfArgs(line)...), text)
	}
	perfOneLine(tool(t, h, exit.Failure, perfArgs("--connect 127.0.0.1")...), "where xdpfab perf --listen runs")
	perfOneLine(tool(t, h, exit.Failure, perfArgs("--listen 198.18.0.2")...), "an address of this host")
	perfOneLine(xdpfab(t, "perf").asNobody().in(h).exits(exit.Failure), "sudo")
}

func TestPerfFitsATerminal(t *testing.T) {
	p := tool(t, nettest.Host(t), exit.OK, perfArgs("--transport PACKED-kernel,Auto,mmsg-poll,udp --size 1kib --test Rate,LATENCY --rate 10M -t 0.02 --rounds 1")...)
	p.said("Rate, 1024 B", "paced at 10.0 M messages a second", "give --rate a unit")
	perfFits(p)
}

func perfFits(p *process) {
	p.t.Helper()
	for line := range strings.SplitSeq(p.stdout.String(), "\n") {
		if n := len([]rune(line)); n > 80 {
			p.t.Errorf("%d columns: %s", n, line)
		}
	}
}

func TestPerfTakesAnotherReceiver(t *testing.T) {
	r := perfLocal(t, 1, "--transport xdp --receiver mmsg --test rate --size 16-256 --rate 2k -t 0.1 --rounds 1")[0]
	if perfSound(t, r); r.Mode != "AF_XDP native, copy to sendmmsg and recvmmsg" || r.MinSize != 16 || r.Size != 256 {
		t.Errorf("%v B ran as %q", r.Sizes(), r.Mode)
	}
}
