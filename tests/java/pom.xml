<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>zoocar</groupId>
  <artifactId>peers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <modules>
    <module>zookeeper</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>
    <peer.directory>${project.basedir}/target</peer.directory>

    <curator.version>5.9.0</curator.version>
    <slf4j.version>2.0.17</slf4j.version>
    <zookeeper.version>3.9.5</zookeeper.version>
  </properties>

  <build>
    <directory>${peer.directory}</directory>
    <sourceDirectory>src</sourceDirectory>
    <resources>
      <resource>
        <directory>resources</directory>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.0</version>
        <configuration>
          <!-- Shared as source, so that each peer builds without fetching the others' frameworks. -->
          <compileSourceRoots>
            <root>${project.basedir}/src</root>
            <root>${project.basedir}/../common</root>
          </compileSourceRoots>
          <proc>none</proc>
          <compilerArgs>
            <!-- The two exceptions are about the frameworks' jars. -->
            <arg>-Xlint:all,-classfile,-path</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <includeScope>runtime</includeScope>
          <outputFile>${project.build.directory}/dependencies</outputFile>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
