// Package firewall has the benchmarks of endpoints behind rulesets.
package firewall
