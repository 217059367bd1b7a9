package com.example;

/** A plain Java interface, as most fleets of Dubbo 2.7 have. */
public interface Echo {
  /** Returns the name of the server that answered. */
  String name();
}
