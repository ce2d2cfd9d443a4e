<?xml version="1.0" encoding="UTF-8"?>
<!-- Beam's and Spark's POMs name other repositories. Take everything from Maven Central. -->
<settings>
  <mirrors>
    <mirror>
      <id>none</id>
      <mirrorOf>*,!central</mirrorOf>
      <url>file:///dev/null</url>
    </mirror>
  </mirrors>
</settings>
