//go:build linux

// Upstream runs the UDP tests of Go's net and of x/net's ipv4 and ipv6, from GOROOT and the
// module cache, in namespaces of its own. It builds them with a *net.UDPConn that passes each
// call to an endpoint, and fails if a test that passes on a socket does not pass on that.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/testenv"
)

// excused are the tests that an endpoint fails by design.
var excused = map[string]string{
	"net.TestWriteToUDP": "a connected endpoint's WriteTo takes its own peer",
}

var (
	// The other files of package net test its resolver and its dialer.
	netFiles  = regexp.MustCompile(`^(udpsock|packetconn|protoconn|listen|file|timeout|error|server|net|rawconn)_test\.go$`)
	aboutUDP  = regexp.MustCompile(`udp|UDP|[pP]acketConn|[sS]ocketOptionTests|ListenPacket`)
	otherwise = regexp.MustCompile(`ICMP|RawConn.*Socket|^TestIP(Single|PerInterface)|Resolve|Checksum|IPOptions`)
	topResult = regexp.MustCompile(`(?m)^--- (PASS|FAIL|SKIP): (\w+)`)
)

type program struct{}

func main() { testenv.Main(program{}) }

func (program) Run() int {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func run() error {
	folder, err := os.MkdirTemp("", "upstream")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	w, err := newWorkshop(folder)
	if err != nil {
		return err
	}
	return errors.Join(
		compare(w, "net", w.net),
		compare(w, "golang.org/x/net/ipv4", filepath.Join(w.xnet, "ipv4")),
		compare(w, "golang.org/x/net/ipv6", filepath.Join(w.xnet, "ipv6")))
}

func udpTests(pkg, folder string) (names []string, err error) {
	paths, err := filepath.Glob(filepath.Join(folder, "*_test.go"))
	for _, path := range paths {
		if pkg == "net" && !netFiles.MatchString(filepath.Base(path)) {
			continue
		}
		text, all, failure := functions(path)
		err = errors.Join(err, failure)
		for _, fn := range all {
			name := fn.Name.Name
			if strings.HasPrefix(name, "Test") && !otherwise.MatchString(name) && aboutUDP.MatchString(source(text, fn)) {
				names = append(names, name)
			}
		}
	}
	return names, err
}

func compare(w *workshop, pkg, folder string) (failures error) {
	names, err := udpTests(pkg, folder)
	if err != nil {
		return err
	}
	binary, err := w.build(pkg)
	if err != nil {
		return err
	}
	want, log, err := results(binary, folder, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		if want[name] == "" {
			return fmt.Errorf("%s.%s did not end on a socket:\n%s", pkg, name, log)
		}
		// Passing calls on makes a socket's arguments escape.
		if want[name] != "PASS" && name != "TestAllocs" {
			fmt.Printf("%s.%s does not pass on a socket: %s\n", pkg, name, want[name])
			delete(want, name)
		}
	}
	if len(want) == 0 {
		return fmt.Errorf("no test of %s passes on a socket:\n%s", pkg, log)
	}
	for _, iface := range []string{"", "veth0"} {
		got, log, err := results(binary, folder, slices.Collect(maps.Keys(want)), "XDPFAB_STAND_IN="+iface)
		passed := 0
		for _, name := range slices.Sorted(maps.Keys(want)) {
			if why := excused[pkg+"."+name]; got[name] == "PASS" {
				passed++
			} else if why != "" {
				fmt.Printf("%s.%s fails, as %s\n", pkg, name, why)
			} else {
				err = errors.Join(err, fmt.Errorf("%s.%s fails with Config.Interface %q", pkg, name, iface))
			}
		}
		if err != nil {
			fmt.Println(log)
		}
		fmt.Printf("%s: %d of the %d tests that pass on a socket pass with Config.Interface %q\n", pkg, passed, len(want), iface)
		failures = errors.Join(failures, err)
	}
	return failures
}

// results runs tests in a new host that has one veth, and returns each one's verdict.
func results(binary, folder string, names []string, env ...string) (verdicts map[string]string, log string, err error) {
	pair, err := testenv.NewPair(testenv.Options{})
	if err != nil {
		return nil, "", err
	}
	defer pair.Close()
	// Some tests skip unless lo has a link-local address.
	nl, lo := pair.A.Host.Netlink(), &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	address := &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP("fe80::1"), Mask: net.CIDRMask(64, 128)}}
	if err := nl.AddrAdd(lo, address); err != nil {
		return nil, "", err
	}
	var out bytes.Buffer
	cmd := exec.Command(binary, "-test.v", "-test.timeout=30s", "-test.run=^("+strings.Join(names, "|")+")$")
	cmd.Dir, cmd.Env = folder, append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := pair.A.Host.Start(cmd); err != nil {
		return nil, "", err
	}
	_ = cmd.Wait() // the verdicts tell
	verdicts = map[string]string{}
	for _, m := range topResult.FindAllStringSubmatch(out.String(), -1) {
		verdicts[m[2]] = m[1]
	}
	return verdicts, out.String(), nil
}
