// Package link gives package kv what package raftwright does not export.
package link

import "raftwright/internal/native"

// StartKV takes a raftwright.Config, and returns a *raftwright.Node that hosts the key-value store.
// Package raftwright sets it.
var StartKV func(config any) (any, *native.Node, error)
