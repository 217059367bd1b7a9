<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>zoocar</groupId>
  <artifactId>peers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <modules>
    <module>curator</module>
    <module>curator2</module>
    <module>dubbo</module>
    <module>dubbo2</module>
    <module>eureka-server</module>
    <module>grpc</module>
    <module>spring-eureka</module>
    <module>spring-zookeeper</module>
    <module>zookeeper</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>
    <peer.directory>${project.basedir}/target</peer.directory>
    <peer.sources>${project.basedir}/src</peer.sources>

    <curator.version>5.9.0</curator.version>
    <jackson.version>2.18.4</jackson.version>
    <slf4j.version>2.0.17</slf4j.version>
    <spring-boot.version>4.0.10</spring-boot.version>
    <spring-cloud.version>2025.1.5</spring-cloud.version>
    <zookeeper.version>3.9.5</zookeeper.version>
  </properties>

  <build>
    <directory>${peer.directory}</directory>
    <sourceDirectory>${peer.sources}</sourceDirectory>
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
            <root>${peer.sources}</root>
            <root>${project.basedir}/../common</root>
          </compileSourceRoots>
          <parameters>true</parameters>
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
