<?xml version="1.0" encoding="UTF-8"?>
<!-- Beam's job server for Spark, put together from its published parts. It has no code of ours. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>egoveil</groupId>
  <artifactId>job-server</artifactId>
  <version>1</version>

  <properties>
    <beam.version>2.77.0</beam.version>
    <!-- The cluster's Spark, or pyspark, must have exactly this version. -->
    <spark.version>3.5.7</spark.version>
    <into>${project.basedir}/target</into>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencyManagement>
    <dependencies>
      <!-- As in Spark 3.5, which refuses any other. -->
      <dependency>
        <groupId>com.fasterxml.jackson</groupId>
        <artifactId>jackson-bom</artifactId>
        <version>2.15.2</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <!-- Spark comes first, so that its own versions of shared libraries are the ones taken. -->
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-core_2.12</artifactId>
      <version>${spark.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-streaming_2.12</artifactId>
      <version>${spark.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-spark-3</artifactId>
      <version>${beam.version}</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${into}</directory>
    <finalName>job-server</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
        <configuration>
          <archive>
            <manifest>
              <mainClass>org.apache.beam.runners.spark.SparkJobServerDriver</mainClass>
              <addClasspath>true</addClasspath>
              <classpathPrefix>lib/</classpathPrefix>
            </manifest>
          </archive>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <outputDirectory>${into}/lib</outputDirectory>
          <includeScope>runtime</includeScope>
        </configuration>
      </plugin>
    </plugins>
    <defaultGoal>dependency:copy-dependencies jar:jar</defaultGoal>
  </build>
</project>
