package com.example;

/** An application's own payload class. */
public final class Details {
  public String description;
  public int capacity;
}
