/* The kernel maps code in blocks of 64 KiB, so code that never runs is resident whenever it lies beside code that does.
   This keeps together the optional features, and the sorting that only large inputs reach.
   A pattern that stops matching costs only memory. */
SECTIONS {
  .text.optional : {
    *(.text.*minijinja* .text.*zoocar*8template*)
    *(.text.*rustls* .text.*webpki* .text.*aws_lc* .text.*rsasl*)
    *aws_lc*(.text .text.*)
    *(.text.*_ZN2h2* .text.*h2..* .text.*2h2*)
    *(.text.*reqwest* .text.*hyper_util*client* .text.*hyper*6client* .text.*hyper..client* .text.*tower*)
    *(.text.*_ZN3url* .text.*url..* .text.*idna* .text.*icu_*)
    *(.text.*eureka* .text.*quick_xml* .text.*flate2* .text.*zlib_rs* .text.*miniz_oxide*)
    *(.text.*dubbo*)
    *(.text.*schemars* .text.*openapi* .text.*6schema* .text.*dashboard*)
    *(.text.*annotate_snippets* .text.*clap_complete* .text.*clap_mangen* .text.*clap_builder*6output* .text.*comfy_table*)
    *(.text.*5slice4sort*quicksort* .text.*5slice4sort*drift* .text.*5slice4sort*5pivot* .text.*5slice4sort*heapsort* .text.*smallsort*_stable*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*backtrace_rs*)
  }
} INSERT AFTER .text;
