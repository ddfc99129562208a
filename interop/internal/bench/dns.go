package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/miekg/dns"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/dnsconn"
)

// listenDNS counts its answers, as dnsperf tells only at its end what it got.
func listenDNS(k kind, count *atomic.Uint64) (func() error, error) {
	c, err := k.listen(serverAddr)
	if err != nil {
		return nil, err
	}
	if k == adapted {
		c = dnsconn.New(c.(*dgram.Endpoint))
	}
	address := net.IPv4(198, 19, 0, 1)
	answer := func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}, A: address}}
		if w.WriteMsg(reply) == nil {
			count.Add(1)
		}
	}
	return (&dns.Server{PacketConn: c, Handler: dns.HandlerFunc(answer)}).ActivateAndServe, nil
}

// runDNSPerf keeps dnsperf's default of 100 queries outstanding, and fails unless it got the answers.
func runDNSPerf(ctx context.Context, count *atomic.Uint64) error {
	names, err := os.CreateTemp("", "names")
	if err != nil {
		return err
	}
	defer os.Remove(names.Name())
	defer names.Close()
	for i := range 1000 {
		fmt.Fprintf(names, "%s%d.test A\n", strings.Repeat("h", 1+i%23), i)
	}
	host, port, _ := net.SplitHostPort(serverAddr)
	cmd := exec.CommandContext(ctx, "dnsperf", "-s", host, "-p", port, "-d", names.Name(), "-c", "8", "-l", "120")
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	m := regexp.MustCompile(`NOERROR (\d+)`).FindSubmatch(out)
	if m == nil {
		return fmt.Errorf("run dnsperf, from the package of that name: %w: %s", err, out)
	}
	const outstanding = 100
	if got, _ := strconv.ParseUint(string(m[1]), 10, 64); got+outstanding < count.Load() {
		return fmt.Errorf("dnsperf got %d of %d answers", got, count.Load())
	}
	return nil
}
